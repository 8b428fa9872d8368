"""The systemd unit and the Containerfile, as far as they can be tried with no systemd or uplink."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import fumehood
from fumehood import client
from fumehood.backends.local.rootfs import RootFilesystem, _shared_libraries
from fumehood.server import tokens_file
from tests.backends.engines import installed

DEPLOY = Path(__file__).parents[2] / "deploy"
UNIT = DEPLOY / "fumehood.service"
COMMAND = Path(sys.executable).with_name("fumehood")
needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed"
)


@needs_systemd
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/fumehood/bin/fumehood", str(COMMAND)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stderr


@needs_systemd
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can apply the unit's restrictions")
def test_the_units_restrictions_cost_neither_tier_a_wall(monkeypatch):
    monkeypatch.setenv("FUMEHOOD_CGROUP", "")  # No ordinary user has one, with or without the unit.
    pytest.importorskip("pyseccomp")
    pytest.importorskip("fastapi")
    from tests.server.under_unit import NOBODY, settings_of

    with tempfile.TemporaryDirectory() as folder:
        token = tokens_file.add(f"{folder}/tokens.toml", "alice")
        Path(folder, "policy.toml").write_text("timeout = 120\nallow_native = true")
        for path in (folder, *Path(folder).iterdir()):
            os.chown(path, NOBODY, NOBODY)
        words = [each.replace("/etc/fumehood", folder) for each in settings_of(UNIT)["ExecStart"]]
        restricted = [sys.executable, Path(__file__).with_name("under_unit.py"), UNIT, folder]
        env = {"PATH": os.environ["PATH"], "FUMEHOOD_CACHE": f"{folder}/cache", "TMPDIR": folder}
        command = [*restricted, COMMAND, *words[1:], "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as daemon:
            try:
                where = {"url": daemon.stdout.readline().split()[-1], "token": token}
                for tier in ("wasm", "native"):
                    with (
                        fumehood.Sandbox(tier=tier) as free,
                        client.Sandbox(tier=tier, **where) as box,
                    ):
                        result = box.run("open('/tmp/f', 'w').write('text')")
                        assert (result.value, result.walls) == (4, free.run("").walls)
                        assert box.get_file("f") == b"text"
                with client.Sandbox(**where) as box, box.fork() as twin:
                    assert twin.run("6 * 7").value == 42
            finally:
                daemon.terminate()
        assert daemon.returncode == 0


def dependencies(name, extras, found):
    for needed in map(Requirement, metadata.requires(name) or ()):
        wanted = not needed.marker or any(
            needed.marker.evaluate({"extra": e}) for e in ("", *extras)
        )
        if wanted and (key := (needed.name, *needed.extras)) not in found:
            found.add(key)
            dependencies(needed.name, needed.extras, found)
    return {each for each, *_ in found} - {"fumehood"}


def make_base(root):
    """Stands in for python:slim and the package index: this Python, with the dependencies."""
    shutil.copy(shutil.which("busybox"), root / "usr/bin/sh")
    library = root / "usr/lib" / Path(sysconfig.get_path("stdlib")).name
    (library / "EXTERNALLY-MANAGED").unlink(missing_ok=True)
    for name in dependencies("fumehood", ["mcp"], set()):
        for file in metadata.files(name):
            if ".." not in file.parts and file.locate().is_file():
                (root / "deps" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), root / "deps" / file)
    for needed in _shared_libraries([str(each) for each in root.glob("deps/**/*.so")]):
        if not needed.is_relative_to(root) and not (root / "usr/lib" / needed.name).exists():
            shutil.copy(needed, root / "usr/lib")


def make_wheel(folder):
    """Of the guests that are built already. tests/test_install.py tries the real build."""
    package, ours = Path(fumehood.__file__).parent, metadata.distribution("fumehood")
    name = f"fumehood-{ours.version}"
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for file in package.rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts:
                wheel.write(file, file.relative_to(package.parent))
        for each in ("METADATA", "WHEEL", "entry_points.txt"):
            wheel.writestr(f"{name}.dist-info/{each}", ours.read_text(each))
        wheel.writestr(f"{name}.dist-info/RECORD", "")


@pytest.mark.alone
def test_the_image_builds_and_serves_as_the_manual_runs_it(tmp_path):
    installed("podman")
    pytest.importorskip("mcp")

    def podman(*words, **options):
        return subprocess.check_output(["podman", *words], text=True, **options).strip()

    system = RootFilesystem()
    try:
        make_base(root := system.folder())
        env = (
            "PYTHONPATH=/deps",
            "PIP_NO_INDEX=1",
            "PIP_COMPILE=0",
            "PATH=/usr/local/bin:/usr/bin",
        )
        with subprocess.Popen(["tar", "-C", root, "-c", "."], stdout=subprocess.PIPE) as tar:
            podman(
                "import", *(f"--change=ENV {each}" for each in env), "-", "base", stdin=tar.stdout
            )
    finally:
        system.remove()
    wheels, settings = tmp_path / "dist", tmp_path / "settings"
    wheels.mkdir()
    settings.mkdir()
    make_wheel(wheels)
    token = tokens_file.add(str(settings / "tokens.toml"), "alice")
    (settings / "tokens.toml").chmod(0o644)
    try:
        podman(
            *("build", "--network=none", "--pull=never", "--build-arg=BASE=localhost/base"),
            *("--format=docker", "-t", "fumehood", "-f", DEPLOY / "Containerfile", wheels),
        )
        command = [
            *("podman", "run", "--rm", "--name=fumehood", "--network=host", "--read-only"),
            *("--tmpfs=/tmp", "--security-opt=no-new-privileges"),
            *("-v", f"{settings}:/etc/fumehood:ro", "fumehood"),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
            try:
                assert daemon.stdout.readline() == "Listening on http://0.0.0.0:8765\n"
                with closing(client.Sandbox(url="http://127.0.0.1:8765", token=token)) as box:
                    result = box.run("6 * 7")
                print(result.walls, result.approximate)
                assert result.value == 42
                assert {"wasm", "seccomp", "landlock"} <= set(result.walls)
                podman("healthcheck", "run", "fumehood")
            finally:
                podman("stop", "--ignore", "--time=60", "fumehood")
        assert daemon.returncode == 0
    finally:
        podman("rmi", "--force", "--ignore", "fumehood", "base")
