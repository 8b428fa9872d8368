"""Covers further paths in a native sandbox that is already running.

The kernel drops a cover when the host replaces the file beneath it, as `git config` does. Nothing
in the sandbox may mount any more, so this process joins its namespaces, with their owner's rights.
It stays outside the sandbox's PID namespace, where no guest can see or signal it.
"""

import marshal
import sys

from fumehood.sandbox.protocol import StartFailure
from fumehood.sandbox.worker.walls import covers, namespaces
from fumehood.sandbox.worker.walls.libc import call


def main(process_1: str) -> None:
    """`process_1` is the number of a pidfd. The covers come on standard input."""
    wanted = marshal.loads(sys.stdin.buffer.read())
    try:
        call("setns", int(process_1), namespaces.FLAGS["user"] | namespaces.FLAGS["mount"])
        covers.add(wanted)
    except OSError as error:
        sys.exit(error.strerror)
    except StartFailure as failure:
        sys.exit(failure.cause)
