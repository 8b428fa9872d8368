"""How much a server takes on. These limit its clients; the policy limits their guests."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capacity:
    runs: int = 32
    """At once. Further ones wait in the queue."""
    queue: int = 256
    sessions: int = 512
    idle_timeout: float = 1800
    """The seconds after which an unused session is closed."""
    body: int = 16 << 20
    warm: int = 4
    drain: float = 30
    """The seconds that runs get to finish when the server is told to stop."""
