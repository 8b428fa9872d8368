"""Standard streams that cannot be written to, as when a log's disk is full."""

import os
import sys


def tell(text: str, end: str = "\n") -> None:
    """Print to standard error. A message that is lost changes neither the work nor its status."""
    try:
        print(text, end=end, file=sys.stderr, flush=True)
    except BrokenPipeError:
        raise
    except OSError:
        discard(2)


def discard(descriptor: int) -> None:
    """Python flushes a stream again at exit, and would report the same error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
