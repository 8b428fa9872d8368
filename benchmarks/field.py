"""Runs every local backend, saves the run as docs/results.json and writes docs/results.md from it.

    .ci/isolated python benchmarks/field.py

With --page-only it measures nothing, and writes the page again from the saved run.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from field_page import page

from fumehood.results import store
from fumehood.results.bench import BenchDocument

ROOT = Path(__file__).resolve().parents[1]
SAVED, PAGE = ROOT / "docs/results.json", ROOT / "docs/results.md"
BENCH = ("bench", "--all", "--profile", "default", "--profile", "hardened")


def measure() -> dict[str, Any]:
    if not os.environ.get("FUMEHOOD_TEST_ISOLATED"):
        sys.exit("This starts Docker and podman. Run: .ci/isolated python benchmarks/field.py")
    with tempfile.TemporaryDirectory(prefix="fumehood-field-") as folder:
        command = [sys.executable, "-m", "fumehood", *BENCH]
        if subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode:
            sys.exit("The run did not finish, so the saved one stays.")
        (saved,) = Path(folder, store.DEFAULT_FOLDER).iterdir()
        document: dict[str, Any] = json.loads(saved.read_text())
    return document


def publishable(document: dict[str, Any]) -> str:
    """The run without its bulky evidence, and with nothing that names this machine."""
    for result in document["results"]:
        result["evidence"] = {}
        for key in ("command", "no_api", "repeats", "unstable"):
            if key == "command" or not result[key]:
                del result[key]
    text = _one_record_a_line(document) + "\n"
    places = {
        "$VENV": sys.prefix if sys.prefix != sys.base_prefix else "",
        "$CHECKOUT": str(ROOT),
        "$PYTHON": sys.base_prefix if not sys.base_prefix.startswith("/usr") else "",
        "$HOME": os.path.expanduser("~"),
        "$TMPDIR": tempfile.gettempdir() if tempfile.gettempdir() != "/tmp" else "",
    }
    for name, path in sorted(places.items(), key=lambda place: -len(place[1])):
        if len(path) > 1:
            text = re.sub(rf"(?<![\w/-]){re.escape(path)}(?![\w-])", name, text)
    return re.sub(r"tsc_early_khz=\d+", "tsc_early_khz=KHZ", text)


def _one_record_a_line(value: object) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
    if isinstance(value, dict) and any(isinstance(each, list) for each in value.values()):
        pairs = (f"{json.dumps(key)}: {_one_record_a_line(each)}" for key, each in value.items())
        return "{\n" + ",\n".join(pairs) + "\n}"
    return json.dumps(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--page-only", action="store_true", help="use the saved run")
    if not parser.parse_args().page_only:
        SAVED.write_text(publishable(measure()))
    document = store.load(SAVED)
    assert isinstance(document, BenchDocument)
    PAGE.write_text(page(document))


if __name__ == "__main__":
    main()
