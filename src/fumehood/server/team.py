"""The users of a tokens file, kept up to date with it while the daemon runs."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import suppress

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.sandbox.policy.model import Policy
from fumehood.server import ceiling, tokens_file
from fumehood.server.capacity import Capacity
from fumehood.server.users import User

_LOOK_EVERY = 0.5


class Team:
    """Used only from the event loop, once that runs."""

    def __init__(self, path: str, policy: Policy, capacity: Capacity) -> None:
        """Raises if the file is broken now. Later, the last good one stays in force."""
        self._path, self._policy, self._capacity = path, policy, capacity
        self._users: dict[str, User] = {}
        """By the digest of their token."""
        self.stale = False
        """Whether the file has changed, and could not be used."""
        self._held: int | None = None
        self._tried = self._seen = self._hold()
        self._load()

    def user_of(self, token: bytes) -> User | None:
        # A new inode is a file that was put there whole, as `fumehood token` does. So what that
        # command changes holds from the very next request.
        stamp = self._stamp()
        if stamp and stamp[:1] != self._tried[:1]:
            self._reload()
        # The time of this look-up could tell of a digest, which does not lead to a token.
        return self._users.get(tokens_file.digest_of(token))

    def watch(self) -> None:
        """A file that is edited in place is read once it has stood still, and not half written."""
        asyncio.get_running_loop().call_later(_LOOK_EVERY, self.watch)
        stamp = self._stamp()
        if stamp != self._tried and stamp == self._seen:
            self._reload()
        self._seen = stamp

    def _stamp(self, descriptor: int | None = None) -> tuple[int, ...]:
        try:
            status = os.stat(self._path if descriptor is None else descriptor)
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _hold(self) -> tuple[int, ...]:
        """Keeps the file open, or the next but one could be given the same inode. Stamps it."""
        if self._held is not None:
            os.close(self._held)
            self._held = None
        with suppress(OSError):
            self._held = os.open(self._path, os.O_PATH)
        return self._stamp(self._held)

    def _reload(self) -> None:
        self._tried = self._hold()
        before = list(self._users.values())
        try:
            self._load()
        except FumehoodError as error:
            self.stale = True
            words = f"{str(error).rstrip('.')}. The last good tokens file STAYS IN FORCE"
        else:
            self.stale = False
            words = f"read {self._path} again: {len(self._users)} in force"
        ended = ", ".join(str(user.name) for user in before if user.revoked)
        _say(f"{words}; ended the sessions of {ended}" if ended else words)

    def _load(self) -> None:
        """All or nothing, except that a token goes even if somebody's policy is refused.

        `fumehood token` does not know the operator's policy, so it could not warn of that.
        """
        entries = [each for each in tokens_file.load(self._path) if not each.revoked]
        for digest in self._users.keys() - {each.digest for each in entries}:
            self._users.pop(digest).revoke()
        ceilings = [
            ceiling.for_user(self._policy, each.name, each.policy, each.at / "policy")
            for each in entries
        ]
        total = sum(each.share for each in entries)
        before, self._users = self._users, {}
        for entry, policy in zip(entries, ceilings, strict=True):
            user = before.get(entry.digest)
            # A sandbox keeps the policy that it started with, so it must not outlive a ceiling.
            if user and user.ceiling == policy:
                del before[entry.digest]
            else:
                user = User(entry.name, policy, self._capacity)
            user.fraction, user.sees_metrics = entry.share / total, entry.metrics
            user.share, user.pace.weight = self._capacity.part(user.fraction), entry.share
            self._users[entry.digest] = user
        paces = [user.pace for user in self._users.values()]
        for pace in paces:
            pace.peers = paces
        for user in before.values():
            user.revoke()
        self._warn_of_shared_folders()

    def _warn_of_shared_folders(self) -> None:
        seen_by: defaultdict[str, list[bool]] = defaultdict(list)
        for user in self._users.values():
            for mount in user.ceiling.mounts:
                seen_by[mount.host].append(mount.writable)
            if user.ceiling.workspace:
                seen_by[user.ceiling.workspace].append(True)
        for folder, writes in seen_by.items():
            if len(writes) > 1 and any(writes):
                _say(f"{len(writes)} users share {folder}, so they see what is written there")


def _say(words: str) -> None:
    print(f"fumehood: {neutralise(words, one_line=True)}", file=sys.stderr, flush=True)
