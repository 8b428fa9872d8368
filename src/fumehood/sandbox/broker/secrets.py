"""Holds the real values of secrets, on the supervisor's side only."""

from __future__ import annotations

import binascii
import os

from fumehood._base.errors import FumehoodError
from fumehood.sandbox.errors import PolicyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fumehood.sandbox.policy.secrets import SecretRule

# Scrubbing a shorter value would mangle ordinary text, and show the guest what it is.
_SHORTEST = 4
_LONGEST = 1 << 14


class Vault:
    def __init__(self, rules: tuple[SecretRule, ...]) -> None:
        self.values = {rule.name: _fetch(rule) for rule in rules}
        self.placeholders = {rule.name: rule.placeholder for rule in rules}
        spellings = {
            spelling: self.placeholders[name].encode()
            for name, value in self.values.items()
            for spelling in _spellings(value)
        }
        # The longest first, in case one secret holds another.
        self._spellings = dict(sorted(spellings.items(), key=lambda item: -len(item[0])))
        if self._spellings:
            import re

            self._pattern = re.compile(b"|".join(map(re.escape, self._spellings)))

    def scrub(self, data: bytes) -> bytes:
        """Put the placeholder wherever a value stands in one of its usual spellings."""
        if not self._spellings:
            return data
        return self._pattern.sub(lambda match: self._spellings[match[0]], data)

    def scrub_data(self, value: Any) -> Any:
        if not self._spellings:
            return value
        if isinstance(value, str):
            return self.scrub(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if isinstance(value, dict):
            return {self.scrub_data(key): self.scrub_data(each) for key, each in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.scrub_data(each) for each in value]
        return self.scrub(bytes(value)) if isinstance(value, bytes | bytearray) else value

    def unfinished(self, data: bytes) -> int:
        """How many of the last bytes of `data` could be the start of a value."""
        longest = 0
        for spelling in self._spellings:
            start = data.find(spelling[0], max(0, len(data) - len(spelling) + 1))
            while start >= 0 and not spelling.startswith(data[start:]):
                start = data.find(spelling[0], start + 1)
            if start >= 0:
                longest = max(longest, len(data) - start)
        return longest


def _fetch(rule: SecretRule) -> str:
    place = f"secrets.{rule.name}"
    if rule.from_file:
        from fumehood._base.files import read_text

        try:
            value = read_text(rule.from_file, limit=_LONGEST)
        except FumehoodError as error:
            raise PolicyError(f"{place}: {error}") from None
    elif rule.from_env:
        value = os.environ.get(rule.from_env, "")
        if not value:
            raise PolicyError(f"{place}: the environment variable {rule.from_env} is not set")
    else:
        value = rule._value or ""
    value = value.strip()
    if not (_SHORTEST <= len(value) <= _LONGEST and value.isascii() and value.isprintable()):
        raise PolicyError(
            f"{place}: the value must be one line of ASCII, of {_SHORTEST} to {_LONGEST} characters"
        )
    return value


def _spellings(value: str) -> set[bytes]:
    import json
    from urllib.parse import quote, quote_plus

    in_json = json.dumps(value)[1:-1]
    texts = (value, quote(value), quote_plus(value), in_json, in_json.replace("/", "\\/"))
    in_base64 = binascii.b2a_base64(value.encode(), newline=False).rstrip(b"=")
    return {in_base64, *(text.encode() for text in texts)}
