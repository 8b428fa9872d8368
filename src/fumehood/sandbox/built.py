"""Where the package's build puts what it makes."""

import os

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_built")


def path(name: str) -> str:
    return f"{FOLDER}/{name}"
