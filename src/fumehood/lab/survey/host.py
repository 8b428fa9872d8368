"""The host's half of a survey: who we are, and what is at each path that the guest's might be.

Paths here come from a guest. They are only ever given to `lstat`.
"""

import os
import posixpath
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fumehood.host import procfs
from fumehood.host.mounts import Mount, parse_mounts
from fumehood.lab.guests import survey as guest
from fumehood.lab.survey.record import Entry, Survey
from fumehood.lab.survey.shared import moved, within

PASSED_IN = ("9p", "virtiofs", "fuse", "nfs", "cifs", "smb", "vboxsf", "gofer", "overlay")
"""How the names start of the file systems that show files which are kept somewhere else."""
_MOST_SEARCHED = 3000


@dataclass(frozen=True)
class Host:
    own: Survey
    """The harness's own process, read by the guest's code."""
    files: dict[str, Entry] = field(default_factory=dict)
    """What is at the paths that were looked up."""
    gone: frozenset[str] = frozenset()
    """Those at which there is nothing now, though their file system is in view."""
    landmarks: frozenset[str] = frozenset()
    listening: frozenset[str] = frozenset()
    """The device and inode of each socket that is known to have a listener."""


def read_host(survey: Survey, hints: Sequence[str] = (), landmarks: Sequence[str] = ()) -> Host:
    """Best called once the sandbox has ended, when what was made for it alone is gone."""
    own = _own_survey()
    ours, theirs = parse_mounts(own.mountinfo), parse_mounts(survey.mountinfo)
    sockets = listening_sockets()
    entries = [*survey.entries, *survey.descriptors]
    paths = [*hints, *sockets, *(each.target or each.path for each in entries)]
    gone = set()
    for entry in survey.entries:
        for path in mount_sources(entry, theirs, ours):
            paths.append(path)
            if _is_gone(path, entry.device):
                gone.add(path)
    files = {path: found for path in set(paths) if (found := _look_up(path))}
    # With no mount table, or under another kernel, only a search can put a name to a folder.
    devices = {mount.device for mount in ours} if not theirs else set()
    passed_in = {mount.point for mount in theirs if mount.type.startswith(PASSED_IN)}
    known = {each.modified for each in files.values()}
    wanted = {
        entry.modified
        for entry in survey.entries
        if (entry.device in devices or entry.path in passed_in) and entry.path != "/"
    } - known
    for path in _search(hints) if wanted else ():
        if (found := _look_up(path)) and found.modified in wanted:
            files[path] = found
    listening = (f"{files[path].device} {files[path].inode}" for path in sockets if path in files)
    return Host(own, files, frozenset(gone), frozenset(landmarks), frozenset(listening))


def mount_of(entry: Entry, mounts: Sequence[Mount]) -> Mount | None:
    """The mount that holds a file. The table also lists hidden ones, which its device rules out."""
    above = [mount for mount in reversed(mounts) if within(entry.path, mount.point)]
    return max(above, key=lambda m: (m.device == entry.device, len(m.point)), default=None)


def mount_sources(entry: Entry, theirs: Sequence[Mount], ours: Sequence[Mount]) -> list[str]:
    """Where the host has a guest's path, going by the two mount tables."""
    mount = mount_of(entry, theirs)
    if mount is None:
        return []
    inside = moved(entry.path, mount.point, mount.root)
    showing = (each for each in ours if each.device == mount.device and within(inside, each.root))
    return [moved(inside, each.root, each.point) for each in showing]


def listening_sockets() -> list[str]:
    """The paths at which a process of our own network namespace listens, or takes datagrams."""
    rows = [row.split(None, 7) for row in (procfs.read("/proc/self/net/unix") or "").splitlines()]
    accepting, datagram = "00010000", "0002"
    named = (row for row in rows if len(row) == 8 and row[7].startswith("/"))
    served = (row[7] for row in named if row[3] == accepting or row[4] == datagram)
    return sorted({os.path.realpath(path) for path in served})


def subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as listing:
            return sorted(each.path for each in listing if each.is_dir(follow_symlinks=False))
    except OSError:
        return []


def _own_survey() -> Survey:
    found = {"version": 1, "platform": "host", "native": True}
    looks = guest.identify_kernel, guest.read_mounts, guest.read_privileges, guest.read_namespaces
    for look in looks:
        with suppress(OSError):
            found.update(look())
    return Survey.model_validate({**found, "proxies": guest.name_proxies()})


def _look_up(path: str) -> Entry | None:
    try:
        return Entry(**guest.describe(path, os.lstat(path))) if path.startswith("/") else None
    except (OSError, ValueError):
        return None


def _is_gone(path: str, device: str) -> bool:
    """Not merely hidden from us, by a folder's mode or by another mount."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        parent = posixpath.dirname(path)
        above = _look_up(parent)
        return above.device == device if above else _is_gone(parent, device)
    except (OSError, ValueError):
        pass
    return False


def _search(hints: Iterable[str]) -> Iterator[str]:
    """The host's folders, nearest first from the top and from where people keep their work."""
    queue = deque(["/", os.path.expanduser("~"), *map(posixpath.dirname, hints)])
    with suppress(OSError):
        queue.append(os.getcwd())
    seen = {"/proc", "/sys", "/usr", "/etc"}
    while queue and len(seen) < _MOST_SEARCHED:
        folder = queue.popleft()
        if folder not in seen:
            seen.add(folder)
            yield folder
            queue += subfolders(folder)
