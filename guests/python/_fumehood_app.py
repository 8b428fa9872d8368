"""The Python guest. This module runs once, at build time; what it leaves is the snapshot."""

import wit_world
from _fumehood import errnos

# Modules copy these constants as they are imported.
errnos.renumber_constants()

from _fumehood import runner, snapshot  # noqa: E402

snapshot.prepare()


class WitWorld(wit_world.WitWorld):
    def run(self, request: str) -> str:
        return runner.handle(request)
