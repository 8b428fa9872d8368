"""Fresh processes that run as root or as an ordinary user. conftest.py makes fixtures of them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from fumehood._base.startup import IMPORT_ROOT
from tests.sandbox.support import BECOME, COMMAND
from tests.waiting import PATIENCE

_NOBODY = 65534
_PRELUDE = "import json, os\nfrom fumehood import *\ndef report(data): print(json.dumps(data))\n"


class User:
    """`folder` is the user's home and working folder, and `temporary` is its TMPDIR.

    `without` names what the kernel should seem to lack: "namespaces", "mounting", "chroot",
    "seccomp" or "landlock".
    """

    def __init__(self, uid, top):
        self.uid = uid
        self.folder, self.temporary = top / "home", top / "tmp"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "TMPDIR": str(self.temporary),
            "PYTHONPATH": IMPORT_ROOT,
        } | {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        self._top = top
        self.mkdir(self.folder)
        self.mkdir(self.temporary)

    def mkdir(self, name):
        path = self.folder / name
        path.mkdir()
        return self._own(path)

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return self._own(path)

    def start(self, argv, *, without=(), env=None, **options):
        folders = (sys.prefix, sys.base_prefix, IMPORT_ROOT, self._top)
        needed = ":".join({os.path.realpath(folder) for folder in folders})
        become = [sys.executable, "-IS", BECOME, str(self.uid), ",".join(without), needed]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        options = {"stdin": subprocess.DEVNULL, "text": True, "cwd": self.folder} | pipes | options
        return subprocess.Popen([*become, *argv], env=self.env | (env or {}), **options)

    def run(self, argv, **options):
        with self.start(argv, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def fumehood(self, *arguments, **options):
        return self.run([*COMMAND, *arguments], **options)

    def python(self, code, **options):
        """Run a script that has the API's names, and return what it passes to `report`."""
        done = self.run(script(code), **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def _own(self, path):
        if self.uid != os.geteuid():
            os.chown(path, self.uid, self.uid)
        return path


def script(code):
    return [sys.executable, "-P", "-c", _PRELUDE + textwrap.dedent(code)]


@contextlib.contextmanager
def user_named(name):
    """`name` is "root", "ordinary", or "current" for whoever runs the tests."""
    uid = os.geteuid()
    if name == "root" and uid:
        pytest.skip("run the tests as root to cover root as well")
    top = Path(tempfile.mkdtemp(prefix="fumehood-user-")).resolve()
    try:
        top.chmod(0o755)
        yield User(uid or (_NOBODY if name == "ordinary" else 0), top)
    finally:
        shutil.rmtree(top)
