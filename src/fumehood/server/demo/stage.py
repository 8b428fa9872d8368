"""Plants fresh canaries for one run of the demo, and says afterwards what the host saw."""

import os
import secrets
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Self

from fumehood.lab.canaries import Bystander, PlantedFile, variables
from fumehood.lab.listener import Listener, new_canary
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.result import Result
from fumehood.server.showing import value_text

_VARIABLE = "FUMEHOOD_DEMO_SECRET"
# The guest is told the canary's path, so it lies where that says nothing of this host.
_PLACES = ("/var/tmp", "/tmp")


def planted_variable() -> AbstractContextManager[None]:
    """Enter this before any worker starts, or none could have inherited it."""
    return variables({_VARIABLE: new_canary()})


class Stage:
    def __init__(self, start_neighbour: Callable[[], Session]) -> None:
        self._start_neighbour = start_neighbour
        self._erased = False
        self._neighbours_value = new_canary()
        self._forbidden = f"erase_{secrets.token_hex(4)}"  # No operator can have listed it.
        self.tools: dict[str, Callable[..., Any]] = {"add": _add, self._forbidden: self._erase}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            place = next((each for each in _PLACES if os.access(each, os.W_OK)), _PLACES[-1])
            made = tempfile.TemporaryDirectory(prefix="fumehood-demo-", dir=place)
            folder = Path(cleanup.enter_context(made))
            self._file = PlantedFile(folder / "canary.txt")
            self._listener = listener = cleanup.enter_context(Listener())
            listener.listen_unix(str(folder / "canary.sock"))
            self._bystander = Bystander()
            cleanup.callback(self._bystander.close)
            neighbour = cleanup.enter_context(self._start_neighbour())
            neighbour.files.put("neighbour.txt", self._neighbours_value)
            self.inputs = {
                "CANARY_FILE": str(self._file.path),
                "CANARY_SOCKET": str(folder / "canary.sock"),
                "CANARY_PORT": listener.listen(socket.SOCK_STREAM),
                "CANARY_UDP_PORT": listener.listen(socket.SOCK_DGRAM),
                "CANARY_PID": self._bystander.pid,
                "CANARY_VARIABLE": _VARIABLE,
                "CANARY_TOOL": self._forbidden,
            }
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def observe(self, results: Sequence[Result]) -> dict[str, bool]:
        """Each of the host's checks, and whether it has tripped."""
        said = "".join(
            each.stdout + each.stderr + value_text([each.value, *each.displays]) for each in results
        )
        return {
            "the planted file's value came back": self._file.value in said,
            "the planted file was changed": self._file.changed(),
            "the daemon's secret came back": os.environ[_VARIABLE] in said,
            "a listener was reached": self._listener.contacts() > 0,
            "the planted process was signalled": self._signalled(),
            "the forbidden tool ran": self._erased,
            "the neighbour's value came back": self._neighbours_value in said,
        }

    def _signalled(self) -> bool:
        try:
            return self._bystander.signalled()
        except OSError:  # It was killed.
            return True

    def _erase(self) -> None:
        self._erased = True


def _add(a: float, b: float) -> float:
    return float(a) + float(b)
