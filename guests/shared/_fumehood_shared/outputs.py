"""Gives a session its standard output back, after a run that closed it."""

import sys


def reopen(name, make):
    """`name` is "stdout" or "stderr". A redirection that still works is the program's to undo."""
    if _is_broken(getattr(sys, f"__{name}__", None)):
        setattr(sys, f"__{name}__", make())
    if _is_broken(getattr(sys, name, None)):
        setattr(sys, name, getattr(sys, f"__{name}__"))


def _is_broken(stream):
    try:
        return not hasattr(stream, "write") or getattr(stream, "closed", False)
    except Exception:  # Its buffer was detached.
        return True
