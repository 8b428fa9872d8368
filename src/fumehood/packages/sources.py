"""Where wheels come from: a folder, or the index that the user's pip is configured with."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import InvalidVersion, Version

from fumehood.packages import wheel
from fumehood.packages.wheel import Release
from fumehood.sandbox.package_store import PackageError

_PATIENCE_SECONDS = 600
# Any platform would do for a wheel whose native part is dropped.
_ANY_NATIVE = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")


class Source(Protocol):
    def newest(self, name: str, versions: SpecifierSet) -> Release | None:
        """The newest release among `versions` that the guest can use."""

    def explain(self, name: str, versions: SpecifierSet) -> PackageError:
        """Why `newest` found none."""


class Folder:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise PackageError(f"there is no folder {path}")
        self._path = path

    def newest(self, name: str, versions: SpecifierSet) -> Release | None:
        usable = {v: path for v, path in self._wheels(name) if wheel.is_usable(path.name)}
        for version in sorted(versions.filter(usable), reverse=True):
            if (release := wheel.read(usable[version])).python.contains(wheel.PYTHON):
                return release
        return None

    def explain(self, name: str, versions: SpecifierSet) -> PackageError:
        matching = [path for version, path in self._wheels(name) if version in versions]
        if matching and not any(wheel.is_usable(path.name) for path in matching):
            return wheel.refuse_native(f"{name}{versions}")
        return PackageError(
            f"{self._path} has no wheel of {name}{versions} for Python {wheel.PYTHON}"
        )

    def _wheels(self, name: str) -> list[tuple[Version, Path]]:
        found = []
        for path in sorted(self._path.glob("*.whl")):
            try:
                project, version, _, _ = parse_wheel_filename(path.name)
            except ValueError:
                continue
            if project == name:
                found.append((version, path))
        return found


class PackageIndex:
    """pip only fetches, one wheel at a time: it would judge dependencies for the host's Python."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def newest(self, name: str, versions: SpecifierSet) -> Release | None:
        platforms = _ANY_NATIVE if name in wheel.OPTIONAL_SPEEDUPS else ("any",)
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._pip(
            *("download", "--no-deps", "--only-binary=:all:", "--dest", str(folder)),
            *("--implementation=cp", *(f"--platform={each}" for each in platforms)),
            f"{name}{versions}",
        )
        wheels = [wheel.read(path) for path in folder.glob("*.whl")]
        return next((each for each in wheels if each.name == name), None)

    def explain(self, name: str, versions: SpecifierSet) -> PackageError:
        # This lists source archives and the host's native wheels too, and fetches nothing.
        done = self._pip("index", "versions", name)
        listed = re.search(r"^Available versions: (.+)$", done.stdout, re.MULTILINE)
        if not listed:
            last_words = " ".join(done.stderr.strip().splitlines()[-2:])[-400:]
            return PackageError(f"cannot find {name} in the package index. pip says: {last_words}")
        known = [each[:100] for each in listed[1].split(", ")]
        with suppress(InvalidVersion):  # Older releases of `packaging` do not skip it.
            if any(versions.filter(known)):
                return wheel.refuse_native(f"{name}{versions}")
        return PackageError(f"the index has no {name}{versions}. Its newest version is {known[0]}.")

    def _pip(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        if not importlib.util.find_spec("pip"):
            raise PackageError("fetching needs pip. Install it here, or use --from FOLDER.")
        options = ("--no-input", "--disable-pip-version-check", f"--python-version={wheel.PYTHON}")
        try:
            return subprocess.run(
                [sys.executable, "-P", "-m", "pip", *arguments, *options],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise PackageError(f"the package index took over {_PATIENCE_SECONDS} s") from None
