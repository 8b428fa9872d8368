"""Our own sandbox from workers that are used again, as `Pool(reuse=N)` has them."""

import threading
from collections.abc import Mapping
from typing import Any

import fumehood
from fumehood.backends.ours.library import Fumehood
from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.sandbox import sandbox_of
from fumehood.sandbox.tiers.interface import make_tier

_REUSE = 100


class FumehoodReuse(Fumehood):
    """No spare worker is started, so that a sandbox really gets the one that was just given up."""

    name = "fumehood-reuse"
    summary = f"the same as fumehood, with each worker serving up to {_REUSE} sandboxes"
    named_only = "is fumehood with an option"

    def __init__(self) -> None:
        self._pools: dict[str, Pools] = {}  # By the walls that their workers have.
        self._lock = threading.Lock()

    def open(self, policy: Mapping[str, Any], options: Mapping[str, Any]) -> fumehood.Sandbox:
        rules = fumehood.Policy(**policy)
        walls = repr(make_tier(self.tier, rules, self.language).spec)
        with self._lock:
            pools = self._pools.setdefault(walls, Pools(rules, 1, _REUSE))
            pools.prepare(self.tier, self.language)
        return sandbox_of(pools.session(self.tier, self.language, rules, **options))

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()
