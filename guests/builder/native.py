"""Puts the native guests' Python library into the package."""

import shutil

from fumehood.sandbox import built
from guests.builder import GUESTS


def build() -> None:
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(GUESTS / "native", built.path("native"), ignore=ignored, dirs_exist_ok=True)
