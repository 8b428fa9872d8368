import os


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
