import os

from tests.sandbox.native.jobs import read_until, start
from tests.waiting import PATIENCE, wait_until


def test_a_guest_can_open_terminals(native):
    code = """
import os, pty
pid, master = pty.fork()
if not pid:
    os.execvp("sh", ["sh", "-c", "tty; stty rows 7 cols 9; stty size </dev/tty >/dev/tty"])
os.waitpid(pid, 0)
seen = b""
while not seen.endswith(b"9\\r\\n"):
    seen += os.read(master, 100)
seen.split()
"""
    assert native().run(code).value == [b"/dev/pts/0", b"7", b"9"]


def test_the_hosts_terminals_are_out_of_sight(native):
    ours = os.openpty()
    try:
        box = native()
        assert box.exec(["ls", "/dev/pts"]).stdout == "ptmx\n"
        assert "No such device" in box.exec(["cat", "/dev/tty"]).stderr
    finally:
        for each in ours:
            os.close(each)


def test_a_guest_has_only_so_many_terminals(native):
    code = """
import os
kept = []
try:
    while len(kept) < 100: kept.append(os.openpty())
except OSError: pass
len(kept)
"""
    assert native().run(code).value == 32


def test_a_terminal_takes_only_listed_ioctls(native):
    code = """
import errno, fcntl, os, termios
terminal = os.openpty()[1]
def attempt(request):
    try: fcntl.ioctl(terminal, request, bytes(64))
    except OSError as error: return errno.errorcode[error.errno]
[attempt(getattr(termios, name)) for name in ("TCGETS", "TIOCSTI", "TIOCSETD", "TIOCLINUX")]
"""
    assert native().run(code).value == [None, "EPERM", "EPERM", "EPERM"]


def test_a_job_has_a_terminal_that_can_be_resized(native):
    script = "trap 'stty size' WINCH; trap 'exit 7' INT; tput setaf 1; stty size; "
    script += "while :; do sleep 0.01; done"
    job = start(native(), script, tty=True, size=(10, 20))
    assert read_until(job, b"\n") == b"\x1b[31m10 20\r\n"
    job.resize(30, 100)
    assert read_until(job, b"\n") == b"30 100\r\n"
    job.write("\x03")
    assert job.wait(PATIENCE).exit_code == 7


def test_ctrl_d_ends_a_terminals_input(native):
    job = native().start(["wc", "-l"], tty=True)
    job.write("a\n")
    job.close_input()
    assert job.wait(PATIENCE).stdout == "a\r\n1\r\n"


def test_backspace_takes_a_whole_letter(native):
    job = native().start(["sh", "-c", "read line; echo [$line]"], tty=True)
    job.write("né€\x7f\x7fo\n")
    assert job.wait(PATIENCE).stdout_bytes.endswith(b"[no]\r\n")


def test_job_control_is_not_disturbed_by_pauses(native, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_CGROUP", "")
    box = native(cpus=0.5)  # So it is paused again and again.
    shell = box.start(["bash", "--norc"], tty=True)
    shell.write("sleep 1000 & kill -STOP $!; wait; echo stopped-$?\n")
    read_until(shell, b"stopped-0")
    for _ in range(5):  # The shell has many chances to see its child stop.
        shell.write("python -c 'import time\nwhile time.process_time() < 0.2: pass'")
        shell.write("; echo status-$?-$((6 * 7))\n")
        assert b"status-0-" in read_until(shell, b"-42")
    assert box.exec(["true"]).ok
    shell.write("echo state-$(cut -d' ' -f3 /proc/$!/stat)-$?\n")
    assert b"state-T-0" in read_until(shell, b"-0")


def test_typing_is_echoed_although_secrets_hold_back_unfinished_lines(native, site):
    address = site().address
    box = native(allow_hosts=[address], secrets={"KEY": {"hosts": [address], "value": "a-canary"}})
    job = box.start(["cat"], tty=True)

    def type_a_key():
        job.write("x")
        return job.read(1)

    assert wait_until(type_a_key).startswith(b"x")
