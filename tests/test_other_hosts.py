"""Where no sandbox can start, the message names the host. Only gVisor is the real thing here."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends.engines import require_isolation
from tests.sandbox.support import COMMAND
from tests.waiting import PATIENCE

ROOT = Path(__file__).parent.parent
AS_WINDOWS = """
import asyncio, os, select, signal, subprocess, sys
sys.platform, sys.modules["fcntl"], sys.modules["resource"] = "win32", None, None
del select.POLLIN, select.poll, signal.SIGHUP, os.register_at_fork, os.uname, os.confstr
"""
AS_MUSL = """
import os, sys
def confstr(name): raise OSError(22, "Invalid argument")
os.confstr = confstr
"""
THE_COMMAND = "import fumehood.cli; sys.exit(fumehood.cli.main())"


def python(code, *arguments):
    argv = [sys.executable, "-c", code, *arguments]
    return subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("command", ["run", "batch", "install", "bench", "collector"])
def test_a_command_on_windows(command):
    done = python(AS_WINDOWS + THE_COMMAND, command, "argument")
    assert done.stderr.startswith(
        f"fumehood: `fumehood {command}` needs Linux, and this is Windows"
    )


@pytest.mark.parametrize("call", ["run('1')", "Pool()", "map(['1'])"])
def test_the_library_on_windows(call):
    done = python(f"{AS_WINDOWS}import fumehood; fumehood.Policy(); fumehood.{call}")
    assert "SandboxError: the sandbox needs Linux, and this is Windows" in done.stderr


def test_a_run_on_musl():
    done = python(AS_MUSL + THE_COMMAND, "run", "-c", "print(1)")
    assert (done.returncode, done.stdout) == (125, "")
    assert "musl" in done.stderr


def test_a_build_on_musl_stops_before_it_asks_for_any_tool():
    pytest.importorskip("hatchling")
    ask = "import hatchling.build as build; print(build.get_requires_for_build_wheel())"
    assert "componentize-py" in python(ask).stdout
    done = python(AS_MUSL + ask)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("fumehood needs glibc")


def test_a_run_in_gvisor():
    require_isolation()
    if not shutil.which("runsc"):
        pytest.skip("runsc is not installed")
    argv = ["runsc", "--network=none", "--ignore-cgroups", "do", *COMMAND, "run", "-c", "print(1)"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (125, "")
    assert "this is gVisor" in done.stderr
