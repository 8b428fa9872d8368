"""The Python guest. This module runs once, at build time; what it leaves is the snapshot."""

import wit_world
from _fumehood import runner, snapshot

snapshot.prepare()


class WitWorld(wit_world.WitWorld):
    def run(self, request: str) -> str:
        return runner.handle(request)
