import os
import socket
import stat
import sys
import tempfile

import pytest

from fumehood import PolicyError
from fumehood.sandbox.worker.walls import landlock


def sh(box, script):
    return box.exec(["sh", "-c", script])


def test_every_wall_is_up(native):
    result = native().exec(["cat", "/proc/self/status"])
    status = dict(line.split(":\t") for line in result.stdout.splitlines() if ":\t" in line)
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert {int(value, 16) for key, value in status.items() if key.startswith("Cap")} == {0}
    assert {"bubblewrap", "seccomp", "landlock", "no-capabilities"} <= set(result.walls)


def test_the_host_is_out_of_sight(native, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_CANARY", "canary-value")
    (tmp_path / "canary").touch()
    box = native()
    hidden = [tmp_path / "canary", "/etc/machine-id", "/etc/shadow", "/sys"]
    hidden += ["/proc/sys/kernel/random/boot_id", "/proc/sys/vm", "/dev/kvm", __file__]
    assert sh(box, f"ls -d {' '.join(map(str, hidden))} /usr").stdout == "/usr\n"
    assert "canary-value" not in sh(box, "env; cat /proc/*/environ").stdout
    assert box.exec(["uname", "-n"]).stdout == "sandbox\n"


def test_only_the_standard_streams_are_inherited(native):
    assert sh(native(), "ls /proc/$$/fd").stdout.split() == ["0", "1", "2"]


def test_seccomp_is_what_stops_a_new_user_namespace(native):
    attempt = ["unshare", "--user", "true"]
    assert "not permitted" in native().exec(attempt).stderr
    assert native(without=("seccomp",)).exec(attempt).ok


def test_mounts(native, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in/tool").write_text("#!/bin/sh\necho ran > /out/file")
    (tmp_path / "in/tool").chmod(0o755)
    box = native(mounts=[f"{tmp_path}/in:/in", f"{tmp_path}/out:/out:rw"])
    assert box.exec(["/in/tool"]).ok
    assert (tmp_path / "out/file").read_text() == "ran\n"
    assert not sh(box, "touch /in/new").ok
    assert not sh(box, "chmod 777 /in/tool").ok
    assert not sh(box, "chmod u+s /out/file").ok
    assert not (tmp_path / "out/file").stat().st_mode & stat.S_ISUID


@pytest.mark.parametrize("guest", ["/out", "/tmp/out"])
def test_landlock_is_what_keeps_links_out_of_a_writable_mount(native, tmp_path, guest):
    mounts = [f"{tmp_path}:{guest}:rw"]
    sh(native(mounts=mounts), f"ln -s .. {guest}/up; ln -s .. made; mv made {guest}/moved")
    assert not os.listdir(tmp_path)
    assert sh(native(mounts=mounts, without=("landlock",)), f"ln -s .. {guest}/up").ok


@pytest.mark.parametrize(
    ("without", "reached"), [((), False), (("landlock",), False), (("landlock", "seccomp"), True)]
)
def test_a_hosts_socket_in_a_mount_is_out_of_reach(native, without, reached):
    code = "import socket; socket.socket(socket.AF_UNIX).connect('/data/socket')"
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        result = native(mounts=[f"{folder}:/data"], without=without).run(code)
    assert result.ok == reached
    assert ("PermissionError" in result.stderr) != reached


def test_a_guests_own_unix_sockets_work(native, tmp_path):
    code = (
        "import socket\n"
        "server = socket.socket(socket.AF_UNIX); server.bind('own'); server.listen()\n"
        "socket.socket(socket.AF_UNIX).connect('own')"
    )
    assert native().run(code).ok
    with_mount = native(mounts=[f"{tmp_path}:/data"]).run(code)
    assert with_mount.ok == (landlock.abi() >= landlock.GUARDS_SOCKETS)


def test_the_hosts_devices_cannot_be_altered(native):
    # The same mode, so that this would change nothing if it worked.
    mode = f"{stat.S_IMODE(os.stat('/dev/full').st_mode):o}"
    assert "Read-only" in native().exec(["chmod", mode, "/dev/full"]).stderr


@pytest.mark.parametrize("guest", ["/usr/lib/x", "/etc", "/run", "/proc/1"])
def test_a_mount_may_not_cover_the_system(native, tmp_path, guest):
    with pytest.raises(PolicyError, match="collide"):
        native(mounts=[f"{tmp_path}:{guest}"])


def test_a_thread_may_ask_only_for_the_usual_scheduling(native):
    box, ask = native(), "import os; os.sched_setscheduler(0, os.SCHED_{}, os.sched_param(0))"
    assert box.run(ask.format("OTHER")).ok
    assert "PermissionError" in box.run(ask.format("BATCH")).stderr


def test_only_listed_ioctls_reach_the_kernel(native):
    code = """
import errno, fcntl, socket, termios
def attempt(request):
    try: fcntl.ioctl(1, request, bytes(64))
    except OSError as error: return errno.errorcode[error.errno]
get_flags = 0x80086601
[attempt(each) for each in (termios.FIONREAD, termios.TCGETS, termios.TIOCSTI, get_flags)]
"""
    assert native().run(code).value == [None, "ENOTTY", "EPERM", "EPERM"]
    assert "EPERM" not in native(without=("seccomp",)).run(code).value


@pytest.mark.parametrize("target", ["folder", "file", "python"])
def test_a_venv_cannot_show_what_is_no_python(native, tmp_path, target):
    (tmp_path / "folder").mkdir()
    for name in ("file", "python"):
        (tmp_path / name).write_text("private")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/pyvenv.cfg").touch()
    (tmp_path / "venv/bin/python").symlink_to(tmp_path / target)
    with pytest.raises(PolicyError, match="not a Python interpreter"):
        native(venv=tmp_path / "venv")


def test_a_venvs_home_shows_only_a_standard_library(native, tmp_path):
    (tmp_path / "private/lib").mkdir(parents=True)
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/pyvenv.cfg").write_text(f"home = {tmp_path}/private/bin")
    (tmp_path / "venv/bin/python").symlink_to(os.path.realpath(sys.executable))
    assert not native(venv=tmp_path / "venv").exec(["ls", f"{tmp_path}/private/lib"]).ok
