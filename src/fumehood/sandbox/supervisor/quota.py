"""An approximate quota on host folders, where the kernel offers us none.

Only a walk gives the true figure, and that costs as much as the folder holds. So each look first
reads counters that cost the same for any folder: the bytes that the guest has written, and the
blocks and inodes that the file system has given out. If they say that the limit may be passed, the
guest is paused until a walk has settled it. Meanwhile a slow walk goes round, a few entries at each
look, for what counters miss, such as sparse files.

A walk compares each file with what the last one found. A change is the guest's if the file's
change time, which no guest can set, lies within a run.
"""

from __future__ import annotations

import os
import stat
import time
from bisect import bisect

from fumehood._base import proc, tree
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.supervisor.outcome import UNMEASURED

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    Amounts = dict[str, int]

_ENTRIES_PER_LOOK = 256
_MAY_LOOK_INSIDE = stat.S_IRUSR | stat.S_IXUSR
_CLOCK_OF_FILES = 5  # CLOCK_REALTIME_COARSE
# The last counts folders that their owner may not read, which could hold anything.
_KINDS = ("disk", "files", UNMEASURED)
_ABSENT = (0, 0, 0)


class Quota:
    """Watches by how much the guest's writable host folders grow during a session's runs."""

    def __init__(
        self,
        folders: list[str],
        processes: Callable[[], list[str]],
        limits: Amounts,
        *,
        sees_every_write: bool,
    ) -> None:
        """`processes` gives the guest's folders in /proc, whose counters may miss some writes."""
        self._folders, self._processes, self._limits = folders, processes, limits | {UNMEASURED: 0}
        self._sees_every_write = sees_every_write
        self._used = dict.fromkeys(_KINDS, 0)  # As walks have measured it.
        self._suspected = dict.fromkeys(_KINDS, 0)  # What the counters have added since.
        self._given_out = {"disk": 0, "files": 0}  # By the file system, during runs.
        self._known: dict[int, tuple[int, ...]] | None = None  # By inode, an amount of each kind.
        self._guests: set[int] = set()  # The inodes that the guest has changed.
        # Since the last walk of a still guest: the starts and ends of runs, by the files' clock.
        self._times: list[int] = []
        self._settled_in_this_run = False
        self._walk: Generator[None] | None = None
        self._small = True  # Whether a whole walk fits in one look.
        self._written: dict[str, dict[str, int]] = {}
        self._free: dict[int, tuple[int, int]] = {}
        self.paused = False  # Whether the guest must wait for the walk that is under way.

    def move(self, folders: list[str], processes: Callable[[], list[str]]) -> None:
        """Go on for the session's next worker, or a guest could crash to get a new allowance."""
        self._folders, self._processes = folders, processes

    def begin(self) -> None:
        """Start a run. What the host changed since the last one is not the guest's doing."""
        self._settled_in_this_run = self.paused = False
        self._read_counters(count=False)
        if self._small and not self._advance(still=True):
            self._small = False
            self.drop_walk()
        self._times.append(time.clock_gettime_ns(_CLOCK_OF_FILES))

    def look(self) -> str | None:
        """The name of a limit that has been passed."""
        if not self.paused:
            self._advance(still=False)
            if self._in_doubt():
                self.drop_walk()
                self.paused = True
        elif self._advance(still=True):
            self.paused = False
            self._read_counters(count=False)  # What others wrote meanwhile.
            return self._passed()
        return None

    def end(self, *, settle: bool) -> str | None:
        """The last look, when the guest is still. Without `settle` the answer no longer matters."""
        if not (self._small or self.paused):
            self._advance(still=False)
        settle = (self._in_doubt() or self._small) and settle
        if settle or self.paused:
            self.drop_walk()
        while settle and not self._advance(still=True):
            self._small = False
        self._times.append(time.time_ns())
        return self._passed() if settle else None

    def drop_walk(self) -> None:
        """Give up the walk that is under way, and the folders that it holds open."""
        if self._walk:
            self._walk.close()
            self._walk = None

    def _passed(self) -> str | None:
        return next((kind for kind in _KINDS if self._used[kind] > self._limits[kind]), None)

    def _in_doubt(self) -> bool:
        self._read_counters(count=True)
        # The first walk can only estimate, so it comes early. Later, the floor keeps a guest that
        # is close to its limit from being walked for every small write.
        return bool(self._passed()) or any(
            self._suspected[kind] > max(most - self._used[kind] if self._known else 0, most // 8)
            for kind, most in self._limits.items()
        )

    def _read_counters(self, *, count: bool) -> None:
        """`wchar` counts every write, to pipes too, and `write_bytes` those bound for a disk."""
        before, self._written = self._written, {}
        for process in self._processes():
            self._written[process] = proc.numbers(f"{process}/io")
        anywhere, to_disks = (
            sum(
                max(now.get(name, 0) - before.get(key, {}).get(name, 0), 0)
                for key, now in self._written.items()
            )
            for name in ("wchar", "write_bytes")
        )
        blocks = inodes = 0
        for path in self._folders:
            try:
                room, device = os.statvfs(path), os.stat(path).st_dev
            except OSError:
                continue  # The walk says why.
            now = room.f_bfree * room.f_frsize, room.f_ffree
            last, self._free[device] = self._free.get(device, now), now
            blocks, inodes = blocks + max(last[0] - now[0], 0), inodes + max(last[1] - now[1], 0)
            if not room.f_files:  # btrfs, for one, keeps no count of inodes.
                self._given_out.pop("files", None)
        if count:
            if self._sees_every_write and all(self._written.values()):
                blocks = min(blocks, anywhere)  # The rest went to others.
            self._suspected["disk"] += max(to_disks, blocks)
            self._suspected["files"] += inodes
            taken = {"disk": blocks, "files": inodes}
            self._given_out = {kind: sum_ + taken[kind] for kind, sum_ in self._given_out.items()}

    def _advance(self, *, still: bool) -> bool:
        """Take the walk a little further, and return whether that finished it."""
        self._walk = self._walk or self._measure(still)
        for _ in self._walk:
            return False
        self._walk = None
        return True

    def _measure(self, still: bool) -> Generator[None]:
        """One walk, which yields now and then. `still` says that the guest cannot move."""
        found: dict[int, tuple[int, ...]] = {}
        changed: set[int] = set()
        unallocated = {"disk": 0, "files": 0}  # Holes take no block, and further names no inode.
        try:
            for count, (status, names) in enumerate(self._everything(), start=1):
                inode = status.st_dev << 64 | status.st_ino
                # A sparse file counts in full.
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                found[inode] = (size, found.get(inode, _ABSENT)[1] + names, _hides(status))
                if bisect(self._times, status.st_ctime_ns) % 2:
                    unallocated["files"] += inode in changed
                    changed.add(inode)
                    if size <= self._limits["disk"]:  # No guest can make a larger one.
                        unallocated["disk"] += max(size - 512 * status.st_blocks, 0)
                if not count % _ENTRIES_PER_LOOK:
                    yield
        except tree.TooDeep:
            self._used[UNMEASURED] = 1
            return
        if self._known is None and not still:
            # It may have missed a file that was being moved, which would later look new. The time
            # that it took has paid for a walk of a still guest, which this doubt brings about.
            self._suspected[UNMEASURED] = 1
            return
        known = self._known or {}
        # A moving guest can keep a folder ahead of the walk, so only a still one's files are gone.
        gone = known.keys() - found.keys() if still else set()
        # So is a file of the guest's whose inode now serves one of the host's.
        reused = {
            each for each in self._guests & found.keys() - changed if found[each] != known[each]
        }
        self._charge(found, changed, gone | reused, unallocated)
        self._guests = (self._guests | changed) - gone - reused
        self._known = found if still else known | found
        if still:
            self._suspected = dict.fromkeys(_KINDS, 0)
            self._settled_in_this_run = True
            self._times = self._times[-1:] if len(self._times) % 2 else []

    def _charge(
        self,
        found: dict[int, tuple[int, ...]],
        changed: set[int],
        gone: set[int],
        unallocated: Amounts,
    ) -> None:
        known = self._known or {}
        for index, kind in enumerate(_KINDS if self._times else ()):
            growth = sum(found[each][index] - known.get(each, _ABSENT)[index] for each in changed)
            growth -= sum(known[each][index] for each in gone)
            if self._known is None and kind in self._given_out:
                # With no earlier walk a touched file looks new. Only so much can really be new.
                self._read_counters(count=True)
                growth = min(growth, self._given_out.get(kind, growth) + unallocated[kind])
            elif not self._settled_in_this_run:
                # What is gone may be the host's doing, which must not enlarge the quota.
                growth = max(growth, -max(self._used[kind], 0))
            self._used[kind] += growth

    def _everything(self) -> Iterator[tuple[os.stat_result, int]]:
        """Each file and folder, and how much it counts against `files`."""
        for process in self._processes():  # No walk would find a file that is open but unlinked.
            yield from ((each, 1) for each in _open_files(process) if not each.st_nlink)
        for path in self._folders:
            try:
                yield os.stat(path), 0
                folder = os.open(path, tree.OPEN_FOLDER)
                try:
                    yield from ((status, 1) for _, status in tree.walk(folder))
                finally:
                    os.close(folder)
            except (FileNotFoundError, PermissionError):
                pass  # The host has removed it, or it has just been counted as unmeasured.
            except OSError as error:
                raise SandboxError(f"cannot measure {path}: {error.strerror}") from None


def _open_files(process: str) -> list[os.stat_result]:
    found = []
    try:
        for name in os.listdir(f"{process}/fd"):
            try:
                found.append(os.stat(f"{process}/fd/{name}"))
            except OSError:
                continue
    except OSError:
        pass
    return [each for each in found if stat.S_ISREG(each.st_mode)]


def _hides(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and status.st_mode & _MAY_LOOK_INSIDE != _MAY_LOOK_INSIDE
