"""Contests between whole processes."""

import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.timing import Contest, Target, Turn, process, timed
from fumehood.backends.local.rootfs import RootFilesystem

BUBBLEWRAP = ["--unshare-all", "--ro-bind", "/", "/"]


def find(name: str) -> str | None:
    return shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def contests(stack: ExitStack, *, docker: bool, wheel: Path | None) -> Iterator[Contest]:
    ours, bwrap = find("fumehood"), find("bwrap")
    container = _container(stack) if docker else None

    def in_docker(argv: list[str], expected: str) -> Turn | str:
        return process([*container, *argv], expected) if container else "not asked for (--docker)"

    echo = ["-c", "print(1)"]
    script = "console.log(1)"
    policy = Path(stack.enter_context(TemporaryDirectory()), "policy.toml")
    policy.write_text('timeout = 5\nmemory = "128M"\n')
    yield Contest(
        "`print(1)`, as a whole process",
        "ms",
        {
            "fumehood": process([ours, "run", *echo]),
            "fumehood, JavaScript": process([ours, "run", "--lang", "javascript", "-c", script]),
            "fumehood, --policy": process([ours, "run", "--policy", str(policy), *echo]),
            "pyeryx": process([find("eryx"), *echo]),
            "pydantic-monty's own binary": process([find("monty"), *echo]),
            "Deno": process([find("deno"), "eval", script]),
            "bubblewrap": process([bwrap, *BUBBLEWRAP, sys.executable, *echo]),
            "Docker": in_docker(["python3", *echo], "1\n"),
            "bare Python": process([sys.executable, *echo]),
            "bare Node": process([find("node"), "-e", script]),
        },
        rounds=40,
        targets=[
            Target("fumehood", "bare Node", 1),
            Target("fumehood, --policy", "bare Node", 1.2),
            Target("fumehood", "pyeryx", 0.33),
        ],
        pause=0.1,
    )
    yield Contest(
        "`true` as a native program, as a whole process",
        "ms",
        {
            "fumehood exec": process([bwrap and ours, "exec", "--", "true"], ""),
            "bubblewrap": process([bwrap, *BUBBLEWRAP, "true"], ""),
            "Docker": in_docker(["true"], ""),
        },
        rounds=30,
        targets=[Target("fumehood exec", "Docker", 0.25)],
        pause=0.1,
    )
    yield _first_run(process([ours, "run", *echo]), wheel)


def _first_run(run: Turn | str, wheel: Path | None) -> Contest:
    def after_installing(earlier_runs: int) -> Turn | str:
        if wheel is None or isinstance(run, str):
            return "not asked for (--wheel)"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--force-reinstall"]
        install = timed(lambda: subprocess.call([*pip, "--no-index", "--no-deps", wheel]), 0)

        def turn() -> float:
            install()
            return [run() for _ in range(earlier_runs + 1)][-1]

        return turn

    turns = {"first run": after_installing(0), "second run": after_installing(1)}
    return Contest("after installing the wheel", "ms", turns, 3, [Target(*turns, 3)])


def _container(stack: ExitStack) -> list[str]:
    """`docker run` and an image that is made from this machine's Python, with nothing pulled."""
    docker, image = find("docker") or "docker", f"fumehood-speed-{uuid.uuid4().hex[:8]}"
    system = RootFilesystem()
    stack.callback(system.remove)
    root = system.folder()
    shutil.copy(shutil.which("true") or "/bin/true", root / "usr/bin")
    archive = shutil.make_archive(str(root), "tar", root)
    subprocess.run([docker, "import", archive, image], check=True, stdout=subprocess.DEVNULL)
    stack.callback(subprocess.run, [docker, "rmi", "--force", image], stdout=subprocess.DEVNULL)
    return [docker, "run", "--rm", "--pull", "never", image]
