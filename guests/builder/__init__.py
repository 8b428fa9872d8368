"""Makes what the package ships but the repository does not hold: guests and seccomp filters.

The wheel's build calls `build_all`. After editing a guest, run `python -m guests.builder`.
"""

import sys
from pathlib import Path

GUESTS = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(GUESTS.parent / "src"))


def build_all(only: list[str] | None = None) -> None:
    from guests.builder import filters, javascript, native, python

    steps = {
        "filters": filters.build,
        "native": native.build,
        "python": python.build,
        "javascript": javascript.build,
    }
    for name in only or steps:
        steps[name]()
