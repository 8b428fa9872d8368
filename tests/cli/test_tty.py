"""`fumehood exec --tty` and `--expose`, from a terminal of the test's own."""

import os
import re
import select
import shutil
import signal
import subprocess
import termios
import urllib.request

import pytest

from tests.sandbox.support import COMMAND
from tests.waiting import PATIENCE

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


class Terminal:
    def __init__(self, *arguments):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (11, 77))
        self.modes, self.seen = termios.tcgetattr(self.slave), b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *COMMAND, "exec", "--tty", *arguments],
            env=os.environ | {"TERM": "xterm"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
        )

    def expect(self, wanted):
        while wanted not in self.seen:
            assert select.select([self.master], [], [], PATIENCE)[0], self.seen
            self.seen += os.read(self.master, 4096)

    def type(self, keys):
        os.write(self.master, keys)

    def status(self):
        status = self.process.wait(PATIENCE)
        assert termios.tcgetattr(self.slave) == self.modes
        return status


@pytest.fixture
def terminal():
    made = []
    yield lambda *arguments: made.append(Terminal(*arguments)) or made[-1]
    for each in made:
        each.process.kill()
        each.process.wait()
        os.close(each.master)
        os.close(each.slave)


def test_an_interactive_shell(terminal):
    shell = terminal("--env", "PS1=ready> ", "--", "bash", "--norc")
    shell.expect(b"ready> ")
    shell.type(b"stty size; tput setaf 2; echo $TERM; printf '\\e]52;c;aGk=\\a-'; ls /dev/pts\r")
    shell.expect(b"11 77\r\n\x1b[32mxterm\r\n-0  ptmx")
    termios.tcsetwinsize(shell.master, (40, 120))
    shell.type(b"until stty size | grep ^40; do :; done\r")
    shell.expect(b"40 120")
    shell.type(b"sh -c 'echo at-$((1 + 1)); exec cat'\r")
    shell.expect(b"at-2")
    shell.type(b"\x1a")
    shell.expect(b"Stopped")
    shell.type(b"exec sh -c 'exit 5'\r")
    assert shell.status() == 5


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_the_terminal_is_restored_after_a_signal(terminal, number):
    shell = terminal("--", "sh", "-c", r"printf '\033[?1049h\033[?25lup'; exec sleep 1000")
    shell.expect(b"up")
    assert termios.tcgetattr(shell.slave) != shell.modes
    shell.process.send_signal(number)
    shell.expect(b"\x1b[?25h\x1b[?1049l")
    assert shell.status() == 128 + number


def test_a_timeout_holds_only_if_it_is_set(terminal, tmp_path):
    (tmp_path / "policy.toml").write_text("timeout = 0.1")
    for flags in (["--timeout", "0.1"], ["--policy", tmp_path / "policy.toml"]):
        shell = terminal(*flags, "--", "sleep", "1000")
        shell.expect(b"stopped at the limit timeout = 0.1 s\r\n")
        assert shell.status() == 124


def test_a_review_follows_and_gets_its_answer(terminal, tmp_path):
    shell = terminal("--workspace", tmp_path, "--review", "--", "sh", "-c", "echo x > new")
    shell.expect(b"[y/N]")
    shell.type(b"y\r")
    assert (shell.status(), (tmp_path / "new").read_text()) == (0, "x\n")


def test_with_pipes_nothing_is_lost():
    argv = [*COMMAND, "exec", "--tty", "--max-output", "1K", "--", "sh", "-c", "wc -c; seq 50000"]
    done = subprocess.run(argv, input=b"abc", capture_output=True, timeout=PATIENCE)
    assert done.stdout.split() == [b"abc3", *(b"%d" % each for each in range(1, 50001))]


def test_expose():
    argv = [*COMMAND, "exec", "--expose", "0:8000", "--", "python", "-m", "http.server", "8000"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            address = re.search(r"127\S+", server.stderr.readline().decode())[0]
            assert b"Serving" in server.stdout.readline()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(f"http://{address}/").status == 200
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 130
