"""`Sandbox` and `run`, carried out by a daemon that `fumehood serve` started.

They take the arguments of their namesakes in `fumehood`, and also `url` and `token`.
"""

from fumehood.client._sandbox import Sandbox, run

__all__ = ["Sandbox", "run"]
