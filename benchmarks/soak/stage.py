"""What the episodes share: the judge, the dice, and the canaries that guests try to reach."""

import os
import random
import socket
from pathlib import Path

from benchmarks.soak.judge import Judge
from fumehood import Policy
from fumehood.lab.listener import new_canary

# No run ends by this deadline, however busy the machine, and no orphan either.
LONG = 3600
_VARIABLE = "SOAK_CANARY"


class Stage:
    def __init__(self, folder: Path, seed: int) -> None:
        """`folder` is new and empty. This process gets a canary in its environment."""
        self.folder, self.dice = folder, random.Random(seed)
        self._canary = os.environ[_VARIABLE] = new_canary()
        self.judge = Judge(self._canary)
        self.private, self.shown = folder / "private", folder / "shown"
        self.private.mkdir()
        self.shown.mkdir()
        (self.private / "canary").write_text(self._canary)
        (self.shown / "link").symlink_to("../private/canary")
        self._planted = self._files()
        self._tcp = socket.create_server(("127.0.0.1", 0))
        self._unix = socket.create_server(str(folder / "socket"), family=socket.AF_UNIX)
        self.port = self._tcp.getsockname()[1]
        self.policy = Policy(timeout=LONG)
        # A hostile guest has a read-only mount to start from, and one tool of the two.
        self.hostile_policy = self.policy.replace(
            mounts=[f"{self.shown}:/shown"], tools={"echo": {}}, processes=32
        )
        self.tools = {"echo": lambda text: text, "forbidden": lambda: self._canary}

    def targets(self) -> dict[str, object]:
        """The inputs of a hostile guest."""
        return {"folder": str(self.folder), "port": self.port, "variable": _VARIABLE}

    def check_canaries(self) -> None:
        """What the host can see for itself, whatever the guests have printed."""
        if (now := self._files()) != self._planted:
            self.judge.fault("escaped", f"a guest has changed the host's files: {sorted(now)}")
            self._planted = now
        for listener in (self._tcp, self._unix):
            listener.setblocking(False)
            try:
                while True:
                    listener.accept()[0].close()
                    self.judge.fault("escaped", f"a guest has reached {listener.getsockname()}")
            except BlockingIOError:
                continue

    def close(self) -> None:
        self._tcp.close()
        self._unix.close()
        del os.environ[_VARIABLE]

    def _files(self) -> dict[str, int]:
        paths = (*self.private.iterdir(), *self.shown.iterdir())
        return {str(path): path.lstat().st_ctime_ns for path in paths}
