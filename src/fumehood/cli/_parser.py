"""The argument parser that every command starts from."""

import argparse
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
        raise FumehoodError(f"{message}. See `{self.prog} --help`.")
