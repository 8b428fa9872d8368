"""The argument parser that every command starts from."""

import argparse
import re
import textwrap
from typing import NoReturn

from fumehood._base.errors import FumehoodError


class Parser(argparse.ArgumentParser):
    """Shows examples in `--help`, and reports bad usage like any other error of ours."""

    def __init__(
        self, command: str, description: str, *, examples: list[str], if_stray: str = ""
    ) -> None:
        """`if_stray` is the advice for an unknown argument that is near to no flag."""
        self._if_stray = if_stray
        super().__init__(
            prog=f"fumehood {command}",
            description="\n\n".join(textwrap.fill(part, 78) for part in description.split("\n\n")),
            epilog="example:\n" + "\n".join(f"  {line}" for line in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation that works today would break when a flag is added.
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        advice = self._advice(message) if message.startswith("unrecognized") else ""
        raise FumehoodError(f"{message}. {advice and advice + ' '}See `{self.prog} --help`.")

    def _advice(self, message: str) -> str:
        import difflib

        for flag in re.findall(r"--[\w-]+", message.lower()):
            if near := difflib.get_close_matches(flag, self._option_string_actions, cutoff=0.75):
                return f"Did you mean {near[0]}?"
        return self._if_stray
