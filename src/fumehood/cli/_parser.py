"""The argument parser that every command starts from."""

import argparse
import difflib
import re
import textwrap
from typing import NoReturn

from fumehood._base.errors import FumehoodError


class Parser(argparse.ArgumentParser):
    """Shows examples in `--help`, and reports bad usage like any other error of ours."""

    def __init__(self, command: str, description: str, *, examples: list[str]) -> None:
        super().__init__(
            prog=f"fumehood {command}",
            description="\n\n".join(textwrap.fill(part, 78) for part in description.split("\n\n")),
            epilog="example:\n" + "\n".join(f"  {line}" for line in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation that works today would break when a flag is added.
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise FumehoodError(f"{message}. {self._nearest_flag(message)}See `{self.prog} --help`.")

    def _nearest_flag(self, message: str) -> str:
        unknown = re.match(r"unrecognized arguments?:.*? (--[\w-]+)", message)
        near = unknown and difflib.get_close_matches(
            unknown[1].lower(), self._option_string_actions, n=1, cutoff=0.7
        )
        return f"Did you mean {near[0]}? " if near else ""
