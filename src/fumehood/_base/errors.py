"""The base of every error that fumehood raises on purpose."""


class FumehoodError(Exception):
    """An error whose message names the cause and, where there is one, the fix.

    The command line prints it without a traceback.
    """


def suggestion(word: str, choices: "list[str] | tuple[str, ...]") -> str:
    """A sentence that offers the nearest of `choices` to a mistyped `word`, or lists them."""
    import difflib

    near = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(choices)}."
