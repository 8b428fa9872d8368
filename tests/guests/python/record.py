"""Records what native CPython does with each of `scripts/`, for the guest to be compared with.

Run it with the guest's version of Python: `python3.14 tests/guests/python/record.py`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.txt"))
RECORD = Path(__file__).parent / "native.json"
ARGUMENTS = ["--flag", "two words"]
STDIN = b"one\ntwo\nthree four\n"


def outcome(status, stdout, stderr):
    # Latin-1 keeps every byte.
    return {
        "status": status,
        "stdout": stdout.decode("latin-1"),
        "stderr": stderr.decode("latin-1"),
    }


def run_natively(script):
    with tempfile.TemporaryDirectory() as folder:
        name = f"{script.stem}.py"
        Path(folder, name).write_bytes(script.read_bytes())
        done = subprocess.run(
            [sys.executable, "-u", name, *ARGUMENTS],
            cwd=folder,
            env={"LC_ALL": "C.UTF-8"},
            input=STDIN,
            capture_output=True,
        )
    streams = (each.replace(folder.encode(), b"/tmp") for each in (done.stdout, done.stderr))
    return outcome(done.returncode, *streams)


if __name__ == "__main__":
    assert sys.version_info[:2] == (3, 14)
    outcomes = {script.stem: run_natively(script) for script in SCRIPTS}
    RECORD.write_text(json.dumps(outcomes, indent=1) + "\n")
