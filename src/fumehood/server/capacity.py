"""How much a server takes on. These limit its clients; the policy limits their guests."""

from dataclasses import dataclass, fields, replace

# These are the same for every user. Any other field is divided among them.
_NOT_DIVIDED = ("idle_timeout", "body", "warm", "drain")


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
    snapshots: int = 1024
    snapshot_memory: int = 2 << 30
    jobs: int = 256
    connections: int = 256
    """Tunnels to the ports that sandboxes expose."""

    @property
    def requests(self) -> int:
        """Under way at once: all the work that fits, and some to ask about it or cancel it."""
        return self.runs + self.queue + self.sessions + self.jobs + self.connections + 64

    def part(self, fraction: float) -> "Capacity":
        """One user's share. It is rounded down, but leaves everyone at least one of each."""
        whole = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _NOT_DIVIDED}
        # The addend keeps 49 * (1 / 49) from being rounded down to 0.
        parts = {name: max(int(n * fraction + 1e-9), min(n, 1)) for name, n in whole.items()}
        return replace(self, **parts)
