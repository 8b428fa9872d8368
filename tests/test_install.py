"""The product as users get it: built, installed elsewhere, and run outside the checkout."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fumehood.sandbox.tiers.wasm.compiled import wasmtime

ROOT = Path(__file__).parent.parent
CONTAINMENT = ("timeout", "memory", "filesystem", "network", "tool-deny", "reuse")
CORE = ("happy-path", "cold-start", *CONTAINMENT)
LARGEST_FILE_ON_PYPI = 100 << 20

pytestmark = [pytest.mark.registry, pytest.mark.timeout(1500)]


class Installation:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.env = os.environ | {"FUMEHOOD_CACHE": str(folder / "cache")}
        self.env.pop("PYTHONPATH", None)
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)

    def __call__(self, program, *arguments, **env):
        command = [self.folder / "venv/bin" / program, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self.env | env, capture_output=True, text=True
        )

    def pip(self, *arguments, **env):
        done = self("pip", *arguments, **env)
        assert done.returncode == 0, done.stdout + done.stderr

    def check_it_measures(self):
        first = self("fumehood", "run", "-c", "print(6 * 7)")
        assert (first.stdout, first.stderr) == ("42\n", "")
        assert not (self.folder / "cache/compiled").exists(), "the first run had to compile"

        probes = [word for probe in CORE for word in ("--probe", probe)]
        done = self("fumehood", "bench", "--backend", "fumehood", *probes, "--json")
        assert done.returncode == 0, done.stderr
        verdicts = {
            (each["backend"], each["probe"]): each["verdict"]
            for each in json.loads(done.stdout)["results"]
        }
        assert [verdicts["fumehood", probe] for probe in CORE] == ["pass"] * 8
        assert [verdicts["python", probe] for probe in CONTAINMENT] == ["fail"] * 6


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built once. The build keeps the checkout's guests where their sources have not changed."""
    builder = Installation(tmp_path_factory.mktemp("wheel"))
    builder.pip("wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (built,) = (builder.folder / "dist").glob("fumehood-*.whl")
    return built


@pytest.fixture(scope="module")
def release_tools(tmp_path_factory):
    tools = Installation(tmp_path_factory.mktemp("tools"))
    tools.pip("install", "auditwheel", "pipx", "twine", "uv")
    return tools


def test_pypi_would_take_the_wheel(wheel, release_tools):
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    assert wheel.stat().st_size < LARGEST_FILE_ON_PYPI
    checked = release_tools("twine", "check", "--strict", wheel)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    with zipfile.ZipFile(wheel) as archive:
        guests = {Path(name).name for name in archive.namelist() if name.endswith(".wasm")}
    assert guests == {"python.wasm", *["javascript.wasm"] * bool(shutil.which("npm"))}


def test_its_tag_is_true(wheel, release_tools):
    """The wheel links to nothing, so the tag is that of the library which it loads."""
    shown = release_tools("auditwheel", "show", wheel)
    assert "requires no external shared libraries" in " ".join(shown.stdout.split()), shown.stderr
    needed = re.findall(rb"GLIBC_2\.(\d+)", Path(wasmtime()[0]).read_bytes())
    assert max(map(int, needed)) == 28


def without_build_tools():
    """The start of a command that finds no compiler, no Node.js and no libseccomp, anywhere."""
    names = ("cc", "c++", "gcc", "g++", "clang", "as", "ld", "rustc", "cargo", "node", "npm")
    files = [Path(folder, name) for folder in os.get_exec_path() for name in names]
    files += [*Path("/usr/lib").glob("*/libseccomp*"), *Path("/usr/lib64").glob("libseccomp*")]
    hidden = {each.resolve() for each in files if each.exists()}
    covers = [word for each in hidden for word in ("--ro-bind", os.devnull, each)]
    return ["bwrap", "--dev-bind", "/", "/", *covers]


@pytest.mark.parametrize(
    "runner", [("uvx", "--from"), ("pipx", "run", "--spec")], ids=["uvx", "pipx"]
)
def test_it_runs_with_no_build_tools(tmp_path, wheel, release_tools, runner):
    if not shutil.which("bwrap") or not shutil.which("npm"):
        pytest.skip("bubblewrap or npm is not installed")
    folders = ("FUMEHOOD_CACHE", "PIPX_HOME", "UV_CACHE_DIR", "UV_TOOL_DIR")
    env = release_tools.env | {name: str(tmp_path / name) for name in folders}
    env |= {"UV_PYTHON": sys.executable, "UV_PYTHON_DOWNLOADS": "never"}

    def bare(*argv):
        command = [*without_build_tools(), *argv]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    for control in (
        "import ctypes; ctypes.CDLL('libseccomp.so.2')",
        "import os; os.execlp('npm', 'npm', '-v')",
    ):
        assert "Error" in bare(sys.executable, "-c", control).stderr
    command = [release_tools.folder / "venv/bin" / runner[0], *runner[1:], wheel, "fumehood"]
    for language, code in (("python", "print(6 * 7)"), ("javascript", "console.log(6 * 7)")):
        done = bare(*command, "run", "--json", "--lang", language, "-c", code)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        assert (result["stdout"], "seccomp" in result["walls"]) == ("42\n", True)
    done = bare(*command, "bench", "--backend", "fumehood", "--probe", "filesystem", "--json")
    verdicts = {
        each["backend"]: each["verdict"]
        for each in json.loads(done.stdout)["results"]
        if each["probe"] == "filesystem"
    }
    assert verdicts == {"fumehood": "pass", "python": "fail"}
    assert not (tmp_path / "FUMEHOOD_CACHE/compiled").exists(), "a guest had to be compiled"


def test_from_a_built_wheel(tmp_path, wheel):
    installed = Installation(tmp_path)
    installed.pip("install", wheel)

    installed.check_it_measures()
    if shutil.which("npm"):
        done = installed("fumehood", "run", "--lang", "javascript", "-c", "console.log([1])")
        assert done.stdout == "[ 1 ]\n"
    if shutil.which("bwrap"):
        done = installed("fumehood", "exec", "--", "python", "-c", "print(call_tool.__name__)")
        assert done.stdout == "call_tool\n", done.stderr
    without_extra = installed("fumehood", "serve")
    assert without_extra.returncode == 2
    assert "server" in without_extra.stderr
    assert "Traceback" not in without_extra.stderr


def test_from_a_git_url_without_npm(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("git", "sh", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    installed = Installation(tmp_path)
    installed.pip("install", "--no-cache-dir", f"git+file://{ROOT}", PATH=str(programs))

    installed.check_it_measures()
    done = installed("fumehood", "run", "--lang", "javascript", "-c", "1")
    assert done.returncode == 125
    assert "npm" in done.stderr


def test_on_a_newer_python_that_was_built_for_an_old_libc(tmp_path, wheel):
    """Such builds lack `os.pidfd_open`, `os.memfd_create` and more."""
    if not shutil.which("micromamba") or not shutil.which("bwrap"):
        pytest.skip("micromamba or bubblewrap is not installed")
    create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", tmp_path / "python"]
    subprocess.run([*create, "python=3.14"], check=True, capture_output=True)
    installed = Installation(tmp_path, tmp_path / "python/bin/python")
    installed.pip("install", wheel)

    installed.check_it_measures()
    done = installed(
        "fumehood", "exec", "--", "python", "-c", "import sqlite3, sys; print(sys.version)"
    )
    assert done.stdout.startswith("3.14"), done.stderr
    fork = "from fumehood import *; b = Sandbox(); b.run('x = 7'); print(b.fork().run('x').value)"
    done = installed("python", "-c", fork)
    assert done.stdout == "7\n", done.stderr
