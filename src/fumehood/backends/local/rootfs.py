"""The root filesystem of a container or a microVM: the user's image, or the host's Python.

Nothing is ever pulled from a registry.
"""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

from fumehood.backends.interface import BackendError
from fumehood.backends.process import host_python
from fumehood.backends.tools import attempt, call

GUEST_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NOBODY = 65534
# Holds a sandbox open between runs, and ends by itself if we are killed.
KEEPER = ("python3", "-c", "import time; time.sleep(600)")

# No guest needs these, and a microVM keeps every byte in its memory.
_LEFT_OUT = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "sitecustomize.*", "config-*", "*.opt-?.pyc"),
    *("test", "tests", "_test*", "idlelib", "tkinter", "_tkinter.*", "turtle*", "lib2to3"),
    *("ensurepip", "venv", "distutils", "pydoc_data", "_codecs_*", "*curses*", "readline.*"),
    *("*sqlite3*", "_dbm.*", "_gdbm.*", "nis.*"),
)
_LINKS = {"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib", "usr/lib64": "lib"}
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nnobody:x:{NOBODY}:{NOBODY}::/tmp:/bin/sh\n",
    "group": f"root:x:0:\nnogroup:x:{NOBODY}:\n",
    "hosts": "127.0.0.1 localhost\n",
}


def users_image() -> str | None:
    """The name of an image that Docker or podman holds, or the path of a folder or a tar file."""
    return os.environ.get("FUMEHOOD_IMAGE") or None


class RootFilesystem:
    """A private folder, made on first use. Engines add mount points to it, so it is a copy."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch: Path | None = None

    def folder(self) -> Path:
        """The root. Its parent is ours too, for files that are made from it."""
        with self._lock:
            if self._scratch is None:
                self._scratch = Path(tempfile.mkdtemp(prefix="fumehood-image-"))
                try:
                    _fill(self._scratch / "root")
                except BaseException:
                    self.remove()
                    raise
            return self._scratch / "root"

    def remove(self) -> None:
        if self._scratch:
            # An image may hold folders that even their owner cannot write to.
            attempt("chmod", "-R", "u+rwX", str(self._scratch))
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None


def _fill(root: Path) -> None:
    image = users_image()
    try:
        root.mkdir()
        if image is None:
            _copy_host_python(root)
        elif os.path.isdir(image):
            call("cp", "-a", "--one-file-system", "--", f"{image}/.", str(root))
        elif os.path.isfile(image):
            _unpack(image, root)
        else:
            _export(image, root)
        root.chmod(0o755)
    except OSError as error:
        raise BackendError(f"cannot make the guest's root filesystem: {error}") from None
    python_in(root)


def python_in(root: Path) -> str:
    """Where a guest with this root finds python3."""
    for folder in GUEST_PATH.split(":"):
        if os.path.lexists(f"{root}{folder}/python3"):
            return f"{folder}/python3"
    raise BackendError(f"the image {users_image()} has no python3 in any of {GUEST_PATH}")


def _unpack(archive: str, root: Path) -> None:
    """GNU tar refuses members that would land outside `root`, by `..` or through a link."""
    call("tar", "-xpf", os.path.abspath(archive), "-C", str(root), "--exclude=dev/*")


def _export(image: str, root: Path) -> None:
    for tool in filter(shutil.which, ("docker", "podman")):
        made = attempt(tool, "create", "--pull", "never", "--", image, "python3")
        if made.returncode == 0:
            archive = root.with_name("export.tar")
            try:
                call(tool, "export", "--output", str(archive), made.stdout.strip())
            finally:
                attempt(tool, "rm", "--force", "--volumes", made.stdout.strip())
            _unpack(str(archive), root)
            archive.unlink()
            return
    raise BackendError(
        f"FUMEHOOD_IMAGE={image} is no folder, no file, and no image that Docker or podman holds. "
        "Pull it first: fumehood never does."
    )


def _copy_host_python(root: Path) -> None:
    """Python moves to /usr, where it finds its library wherever the host keeps it."""
    programs, libraries = root / "usr/bin", root / "usr/lib"
    for name in ("usr/bin", "usr/lib", "etc", "dev", "proc", "sys", "tmp", "root"):
        (root / name).mkdir(parents=True)
    for link, target in _LINKS.items():
        (root / link).symlink_to(target)
    for name, text in _ETC.items():
        (root / "etc" / name).write_text(text)

    standard_library = Path(sysconfig.get_path("stdlib", vars={"installed_base": sys.base_prefix}))
    shutil.copy2(host_python(), programs / "python3")
    copy = shutil.copytree(standard_library, libraries / standard_library.name, ignore=_LEFT_OUT)
    # Asked of the originals, which may name their libraries by relative paths.
    extensions = [standard_library / so.relative_to(copy) for so in copy.glob("lib-dynload/*.so")]
    for library in _shared_libraries([host_python(), *map(str, extensions)]):
        shutil.copy2(library, libraries / library.name)
        # The kernel looks for the loader at the very path that the program names.
        original = root / library.relative_to("/")
        if library.name.startswith("ld-") and not original.exists():
            original.parent.mkdir(parents=True, exist_ok=True)
            original.symlink_to(f"/usr/lib/{library.name}")

    # Whatever our umask, a guest that is not root must be able to read it all.
    call("chmod", "-R", "u+w,a+rX,go-w", str(root))
    (root / "tmp").chmod(0o1777)


def _shared_libraries(binaries: list[str]) -> set[Path]:
    listing = attempt("ldd", *binaries).stdout
    return {Path(path) for path in re.findall(r"(?m)^\t(?:\S+ => )?(/.*) \(0x", listing)}
