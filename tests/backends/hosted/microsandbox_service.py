"""Gives microsandbox's SDK a home of its own, and `msb_machine.py` in place of `msb`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from microsandbox import BackendKind, _runtime, set_default_backend, version

_ROOT = Path(__file__).parents[3]
# The SDK reads the runtime's version from this section of the file, so a script will not do.
_LAUNCHER = """
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
__attribute__((section(".msbver"), used)) const char version[sizeof VERSION - 1] = VERSION;
int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "__launch-protocol")) return execv(REAL_MSB, words);
    char *argv[64] = {PYTHON, "-m", "tests.backends.hosted.msb_machine"};
    for (int i = 1; i < count && i < 60; i++) argv[i + 2] = words[i];
    setenv("PYTHONPATH", ROOT, 1);
    return execv(PYTHON, argv);
}
"""


class MicrosandboxService:
    def __init__(self, folder):
        pytest.importorskip("cbor2")
        if not shutil.which("cc"):
            pytest.skip("the stand-in for msb needs a C compiler")
        real = self.real_msb = _runtime.msb_path()
        self.home = folder / "home"
        self.home.mkdir()
        names = {"VERSION": version(), "REAL_MSB": real, "PYTHON": sys.executable, "ROOT": _ROOT}
        defines = [f"-D{name}={json.dumps(str(value))}" for name, value in names.items()]
        subprocess.run(
            ["cc", *defines, "-x", "c", "-", "-o", folder / "msb"],
            input=_LAUNCHER.encode(),
            check=True,
        )
        self.environment = {
            "MSB_HOME": str(self.home),
            "MSB_PATH": str(folder / "msb"),
            "MSB_LIBKRUNFW_PATH": str(next(real.parents[1].glob("lib/libkrunfw*"))),
        }

    @property
    def created(self):
        """What the SDK launched each machine with."""
        log = self.home / "launched.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def machines(self):
        """The names of those that still have a process or a folder."""
        running = {
            made["name"] for made in self.created if Path(f"/proc/{made['pid']}/fd/0").exists()
        }
        return running | {folder.name for folder in self.home.glob("sandboxes/*")}

    def fail(self, fault):
        """From now on: "no-boot", or "drop", which ends the machine in the midst of a run."""
        (self.home / "fault").write_text(fault)

    def connect(self):
        """The SDK keeps the settings that it first read, until it is given a new backend."""
        set_default_backend(BackendKind.LOCAL)

    def stop(self):
        pass
