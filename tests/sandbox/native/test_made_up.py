"""/proc and /etc serve programs, and describe the sandbox rather than the host."""

import json
import os

import pytest

from fumehood import Policy
from fumehood.sandbox.tiers.native import host_settings, made_up
from tests.sandbox.users import user_named

# Prints each file of /proc, but for those of processes, that has anything to say.
SURVEY = """
import json, os
found = {}
for top in ("/proc", "/proc/self/net"):
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if folder != "/proc" or not name.isdigit()]
        for path in (f"{folder}/{name}" for name in names):
            try:
                os.chmod(path, os.stat(path).st_mode)
                found[path] = "changed"
            except OSError:
                pass
            try:
                if not os.path.islink(path) and (text := open(path).read(1 << 16)):
                    found.setdefault(path, text)
            except PermissionError:
                pass
print(json.dumps(found))
"""
OWN_NETWORK = {"tcp", "tcp6", "udp", "udp6", "unix", "dev", "route", "ipv6_route", "if_inet6"}


@pytest.mark.parametrize("who", ["root", "ordinary"])
def test_every_file_of_proc_is_made_up_or_the_sandboxs_own(who):
    with user_named(who) as user:
        done = user.fumehood("exec", "--", "python", "-c", SURVEY)
    found = json.loads(done.stdout)
    assert "changed" not in found.values()
    network = {path for path in found if path.startswith("/proc/self/net/")}
    assert {"tcp", "dev"} <= {os.path.basename(path) for path in network} <= OWN_NETWORK
    ours = {
        path.removeprefix("/run/fumehood"): text
        for path, text in made_up.files(Policy()).items()
        if path.startswith("/run/fumehood/proc/")
    }
    assert found.keys() - network == ours.keys()
    differing = {path for path in ours if found[path] != ours[path]}
    assert differing <= {
        f"/proc/{n}" for n in ("meminfo", "uptime", "stat", "sys/kernel/random/uuid")
    }
    assert found["/proc/uptime"].split()[1] == "0.00"
    assert found["/proc/meminfo"].split()[:2] == ["MemTotal:", "262144"]
    assert found["/proc/stat"].splitlines()[0] == ours["/proc/stat"].splitlines()[0]


@pytest.mark.parametrize("cgroup", [None, ""])
def test_free_memory_follows_what_the_guest_uses(native, monkeypatch, cgroup):
    if cgroup is not None:
        monkeypatch.setenv("FUMEHOOD_CGROUP", cgroup)
    code = """
import time
held = b"x" * (64 << 20)
while int(open("/proc/meminfo").read().split()[4]) > (256 - 64) << 10:
    time.sleep(0.01)
"""
    assert native().run(code).ok


def test_only_listed_and_public_settings_are_copied(tmp_path):
    copied = ["java-17-openjdk/security/java.security", "java-17-openjdk/jvm-amd64.cfg"]
    unlisted = ["java-17-openjdk/management/jmxremote.password", "maven/settings.xml", "npmrc"]
    private = ["inputrc", "R/Renviron"]
    for name in copied + unlisted + private:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    os.mkfifo(tmp_path / "magic")
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o700 if path.name in ("inputrc", "R") else 0o755)
    assert host_settings.find(str(tmp_path)) == sorted(str(tmp_path / name) for name in copied)


def test_the_guest_can_list_its_network_but_not_change_it(native):
    code = """
import errno, socket, struct
def error_of(protocol):
    try: link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    except OSError as error: return "closed"
    set_link, request_and_ack, loopback, up = 19, 5, 1, 1
    link.send(struct.pack("IHHII", 32, set_link, request_and_ack, 1, 0)
              + struct.pack("BxHiII", 0, 0, loopback, up, up))
    return errno.errorcode.get(-struct.unpack_from("i", link.recv(4096), 16)[0])
others = {error_of(protocol) for protocol in range(1, 32)}
"lo" in dict(socket.if_nameindex()).values(), error_of(0), others == {"closed"}
"""
    assert native().run(code).value == [True, "EPERM", True]
