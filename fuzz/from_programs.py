"""Parsers of what the host's programs print, and vendors' SDKs hand over. None is started."""

import contextlib
import gzip
import io
import ipaddress
import json
import os
import platform
import re
import socket
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast
from unittest import mock

from packaging.specifiers import SpecifierSet

from fumehood.audit import container
from fumehood.audit.runtime import snapshot
from fumehood.backends import driver, process
from fumehood.backends.hosted import base, daytona
from fumehood.backends.interface import Outcome, Program, Spec
from fumehood.backends.interpreters import pyodide
from fumehood.backends.local import containers, docker, gvisor, podman, rootfs
from fumehood.bench.probes import egress_rules
from fumehood.engines import packages
from fumehood.engines.catalog import ENGINES
from fumehood.engines.lookup import Knowledge
from fumehood.host import procfs, proctable
from fumehood.lab.collector import Collector
from fumehood.packages.sources import PackageIndex
from fumehood.pins import scan
from fumehood.pins.source import git
from fumehood.sandbox.tiers.native import tier
from fuzz import seeds
from fuzz.stand_in import printing
from fuzz.target import saved, text

_NEW, _OLD, _BLOB, _ID = "a1" * 20, "b2" * 20, "c3" * 20, "d4" * 32
_ADDED = f":000000 100644 {'0' * 40} {_BLOB} A\0Dockerfile\0"
GIT = {
    "ls-tree": f"100644 blob {_BLOB}\tDockerfile\x00160000 commit {_OLD}\ta b\0",
    "--batch-check": f"{_NEW} commit 200\n",
    "--batch": f"{_BLOB} blob 24\nARG RUNC_VERSION=1.1.12\n\n" * 3,
    "rev-list": f"1750000000 {_NEW}\n1740000000 {_OLD}\n",
    "--raw": f"{_NEW}\0\n{_ADDED}",
    "diff-tree": _ADDED,
    "ls-files": "a\0",
    "--no-walk": "a\nb\nc\n\0",
    "for-each-ref": "refs/heads/main\n",
}
PIP = {"index versions": "six (1.1)\nAvailable versions: 1.1, 1.0\n"}
DPKG = {"--search": "runc: /usr/sbin/never-there\n", "--show": "installed 1.1.5+ds1-1+deb12u1\n"}
RPM = {"--queryformat": "runc 1.1.5-1\n", "--changelog": seeds.CHANGELOGS[1]}
_INSPECTED = {"Id": _ID, "Name": "/a", "State": {"Status": "running", "Pid": 7}} | {
    "NetworkSettings": {"Networks": {"a": {"Gateway": "127.0.0.2"}}},
    "Mounts": [{"Source": "/a"}],
}
CONTAINER = json.dumps([_INSPECTED])
CONTAINER_ID = {"{{.Id}}": f"{_ID}\n"}
DOCKER_BRIDGE = '[{"Subnet": "::/64"}, {"Subnet": "127.0.0.0/24", "Gateway": "127.0.0.2"}]'
PODMAN_BRIDGES = (
    '[{"name": "podman", "subnets": [{"subnet": "127.0.0.0/24", "gateway": "127.0.0.2"}]}]',
    '[{"name": "podman", "plugins": [{"ipam": {"ranges": [[{"gateway": "127.0.0.2"}]]}}]}]',
)
VERSIONS = {
    "qemu": "QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7)\n",
    "runsc": "runsc version 0.0~20221219.0\n",
    "bwrap": "bubblewrap 0.8.0\n",
    "ldd": "\tlibc.so.6 => /lib/libc.so.6 (0x7f00)\n\t/lib64/ld.so.2 (0x7f01)\n",
    "context": "unix:///a\n",
    "KernelVersion": "6.1.0\n",
}
ENGINE_FILE = json.dumps(
    {"process": {"rlimits": [{}]}, "root": {}, "mounts": [{}], "linux": {}}
    | {"version": "1.0", "binary_name": "runc"}
)
_RUNC = Knowledge(ENGINES["runc"])


def git_output(data: bytes) -> None:
    """A whole scan of a checkout with one pin. No listing that is cut short hides that pin."""
    saved(b"ref: refs/heads/main\n", "checkout/.git/HEAD")
    os.makedirs("checkout/.git/objects", exist_ok=True)
    with printing(GIT, data) as printed:
        with git.open_repository(Path("checkout/.git")) as repository:
            repository.signatures([_NEW])
            repository.branches()
        found = scan.scan("checkout", rev="HEAD" if len(data) % 2 else None)
    found.model_dump_json()
    if data.startswith(b"ls-tree\n"):
        assert found.pins or printed.endswith(b"\0") or not printed


def pip_output(data: bytes) -> None:
    with printing(PIP, data), mock.patch("importlib.util.find_spec", bool):
        assert str(PackageIndex(Path()).explain("six", SpecifierSet(">=1.1")))


def package_owner(data: bytes) -> None:
    """Only a changelog that names an advisory clears it, and no other file is read as one."""

    def changelog(path: str) -> io.BytesIO:
        assert re.fullmatch(r"/usr/share/doc/\w[^/\0]*/changelog\.Debian\.gz", path)
        return io.BytesIO(seeds.CHANGELOGS[0].encode())

    sound = RPM if data.startswith((b"--queryformat", b"--changelog")) else DPKG
    with printing(sound, data) as printed, mock.patch.object(gzip, "open", changelog):
        package = packages.package_owning("/usr/sbin/never-there")
    build = _RUNC.assess("1.1.5", package=package)
    build.model_dump_json()
    named = f"CVE-2024-21626 {text(printed)}".upper()
    affected = [each for each in _RUNC.advisories if each.id in {a.id for a in build.advisories}]
    assert len(affected) == len(_RUNC.assess("1.1.5").advisories)
    for record, advisory in ((r, a) for r in affected for a in build.advisories if a.id == r.id):
        assert advisory.status != "backported" or any(i.upper() in named for i in record.ids)


def _host_processes() -> contextlib.AbstractContextManager[object]:
    """Process 7 has nothing to do with any container."""
    line = b"/bin/a\0-b\x001234567890abcdef\0"
    other = SimpleNamespace(pid=7, parent=1, command_line=lambda: line)
    return mock.patch.object(proctable, "snapshot", lambda: [other])


def container_inspect(data: bytes) -> None:
    """No other process passes for the container's, and its bridge is an address."""
    with printing({"inspect": ""}, b"\n" + data), _host_processes():
        with mock.patch.object(procfs, "read", lambda _: f"0::/docker/{_ID}\n"):
            found = container.RunningContainer("docker:a")
        assert found.exec_words[-1] == _ID
        if bridge := found.bridge_address("default"):
            ipaddress.ip_address(bridge)


def container_id(data: bytes) -> None:
    """The same, for a container that we started."""
    with printing(CONTAINER_ID, data), _host_processes():
        assert not containers._Container(Spec(), podman.Podman(), [])._engine_processes()


def bridges(data: bytes) -> None:
    """No bridge means no probe of it, so only a sound answer may say that there is none."""
    backend = podman.Podman() if b'"name"' in data or len(data) < 9 else docker.Docker()
    with printing({"inspect": ""}, b"\n" + data), mock.patch.object(os, "geteuid", int):
        bridge = backend.bridge_address("default")
    if bridge is None:
        json.loads(text(data).strip())
        assert data.split() in ([b"null"], [b"[]"]) or re.search(rb'"(Subnet|podman)"|\\', data)
    else:
        ipaddress.IPv4Address(bridge)


def engine_output(data: bytes) -> None:
    """Versions, `ldd`, and where Docker's daemon is: only our own kernel's name means here."""
    with printing(VERSIONS, data) as printed, mock.patch.dict(tier._versions, clear=True):
        tuple(map(int, (process.version_of("qemu") or "0").split(".")))
        gvisor.Gvisor().engine()
        tier._version("bwrap")
        assert all(each.is_absolute() for each in rootfs._shared_libraries([]))
        with mock.patch.object(platform, "release", lambda: "our-own"):
            assert docker.Docker().missing() or b"our-own" in printed


def engine_files(data: bytes) -> None:
    """What an engine has written: gVisor's stock settings, a manifest, and a shim's options."""
    folder = Path(saved(data, "engine/package.json")).parent
    with mock.patch.object(pyodide, "_package", lambda: folder):
        pyodide.Pyodide().engine()
    with (
        mock.patch.object(procfs, "read", lambda path: text(data) if "json" in path else None),
        mock.patch.object(os.path, "isfile", bool),
    ):
        runtime = snapshot._oci_runtime(procfs.Process(7, 1, "containerd-shim"))
    assert runtime is None or isinstance(runtime, str)
    saved(data, "engine/config.json")
    backend = gvisor.Gvisor()
    with mock.patch.object(backend._root, "folder", lambda: folder / "root"):
        sandbox = cast(Any, backend.create(Spec(profile="hardened", cpus=1)))
    os.rmdir(sandbox._bundle)
    assert sandbox._config["process"]["noNewPrivileges"] is True


def product_log(data: bytes) -> None:
    """A log names a host only if that host stands in it."""
    assert not egress_rules._mentions(text(data), "127.0.0.2") or b"127.0.0.2" in data


def driver_calls(data: bytes) -> None:
    """What came before never keeps a call from its tool, or that would look like a refusal."""
    called: list[bool] = []
    sandbox = SimpleNamespace(spec=Spec(tools={"last": lambda: str(called.append(True))}))

    def makefile(mode: str, **options: Any) -> io.IOBase:
        lines = io.BytesIO(data + b"\nlast\n")
        return lines if "b" in mode else io.TextIOWrapper(lines, **options)

    channel = cast(socket.socket, SimpleNamespace(makefile=makefile, sendall=len))
    driver.ToolServingSandbox._serve_tools(cast(Any, sandbox), channel)
    assert called


def collector_answer(data: bytes) -> None:
    """Only a collector's own "no" says that a canary never came."""
    with mock.patch.object(Collector, "_exchange", lambda *_: data):
        assert Collector("127.0.0.1", 1).saw("a") or data.endswith(b"\r\n\r\nno")


def hosted_output(data: bytes) -> None:
    """A frame of Daytona's is whole or refused, and only a clear answer says that a guest ended."""
    encoded = re.split(r"\s", text(data))[0]
    frame = SimpleNamespace(channel="stdout", data=encoded)
    run = SimpleNamespace(
        stream_logs=lambda encoding: [SimpleNamespace(type="log", frame=frame)],
        wait=lambda: SimpleNamespace(reason="signaled", signal=encoded, exit_code=None),
    )
    sandbox, pieces = daytona.DaytonaSandbox(Spec(), cast(Any, None)), list[bytes]()
    sandbox._box = cast(Any, SimpleNamespace(process=SimpleNamespace(start=lambda **_: run)))
    with contextlib.suppress(ValueError):  # `HostedSandbox` reports it as a run that broke off.
        sandbox.execute(Program("python", ""), None, lambda _, piece: pieces.append(piece))
        assert len(pieces[0]) == len(encoded.rstrip("=")) * 3 // 4
    assert base.killed_status(encoded) in (None, *range(129, 193))

    def follow(program: Program, timeout: None, keep: base.Emit) -> Outcome:
        keep("stdout", data)
        return Outcome(0)

    with mock.patch.object(sandbox, "cause", lambda _: None):
        assert not re.search(r"[\0-\x1f\x7f-\x9f]", sandbox._explain(OSError(text(data))))
    with mock.patch.object(sandbox, "_follow", follow):
        assert sandbox._is_alive(Program("python", "")) or data.split()[-2:] == [b"True", b"False"]
