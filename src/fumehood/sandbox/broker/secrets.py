"""Holds the real values of secrets, on the supervisor's side only, and scrubs them from text.

Scrubbing is also an answer: whoever chooses a text and sees it scrubbed learns that it held the
secret, and one text can hold a million guesses. So a guest, or a daemon's client, is never shown
its own words scrubbed. `Vault` decides which secrets are scrubbed where.
"""

from __future__ import annotations

import binascii
import os

from fumehood._base.errors import FumehoodError
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import PolicyError

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable
    from typing import Any

    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.policy.secrets import SecretRule

# Scrubbing a shorter value would mangle ordinary text, and show the guest what it is.
_SHORTEST = 4
_LONGEST = 1 << 14
# From this length on, we take it that nobody can find a value by trying whole candidates.
_UNGUESSABLE = 16
# No spelling is longer: a value inside a Basic login, with each character then percent-encoded.
LONGEST_SPELLING = 5 * _LONGEST


class Scrubber:
    def __init__(self, spellings: dict[bytes, bytes]) -> None:
        """`spellings` maps each way of writing a value to its placeholder."""
        self._spellings, self.active = spellings, bool(spellings)
        if spellings:
            import re

            longest_first = sorted(spellings, key=len, reverse=True)  # One may hold another.
            self._pattern = re.compile(b"|".join(map(re.escape, longest_first)))

    def scrub(self, data: bytes) -> bytes:
        # Plain searches are many times faster than the pattern, and most data holds no value.
        if not (self.active and any(each in data for each in self._spellings)):
            return data
        return self._pattern.sub(lambda match: self._spellings[match[0]], data)

    def and_also(self, spellings: dict[bytes, bytes]) -> Scrubber:
        return Scrubber(self._spellings | spellings) if spellings else self

    def value_across(self, data: bytes, place: int) -> tuple[int, int]:
        """The start and end of the value that a cut at `place` splits, or else `place` twice."""
        if any(each in data for each in self._spellings):
            for match in self._pattern.finditer(data):
                if match.start() < place < match.end():
                    return match.span()
        return place, place

    def scrub_data(self, value: Any) -> Any:
        if not self.active:
            return value
        if isinstance(value, str):
            return self.scrub(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if isinstance(value, dict):
            return {self.scrub_data(key): self.scrub_data(each) for key, each in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.scrub_data(each) for each in value]
        return self.scrub(bytes(value)) if isinstance(value, bytes | bytearray) else value


NO_SCRUBBING = Scrubber({})


class Vault:
    def __init__(self, policy: Policy, *, for_client: bool = False) -> None:
        self.values = {rule.name: _fetch(rule) for rule in policy.secrets}
        self.placeholders = {rule.name: rule.placeholder for rule in policy.secrets}
        self.for_client = for_client
        self._spellings = {name: spellings(value) for name, value in self.values.items()}
        self.all_spellings = {each for group in self._spellings.values() for each in group}
        self._unguessable = {n for n, value in self.values.items() if len(value) >= _UNGUESSABLE}
        self.for_log = self._scrubber(self.values)
        self._for_exposed_client = self._scrubber(self._unguessable if for_client else ())
        # Whether the guest may have been given a value, in a way that we could not scrub.
        in_env = self._for_exposed_client.scrub_data(policy.env) != policy.env
        self.exposed = bool(policy.mounts or policy.workspace or policy.venv or in_env)

    def for_caller(self) -> Scrubber:
        """For what the guest says: its output, its value, and the events that quote it."""
        if not self.for_client:
            return self.for_log
        return self._for_exposed_client if self.exposed else NO_SCRUBBING

    def for_guest(self, request: bytes, entrusted: Collection[str]) -> Scrubber:
        """For the reply to `request`, from a tool or a host that may hold the secrets `entrusted`.

        A value that the guest itself sent is left alone, or any echo would check its guesses.
        """
        self.exposed |= bool(entrusted)
        return self._scrubber(
            name
            for name in self._unguessable.union(entrusted)
            if not any(spelling in request for spelling in self._spellings[name])
        )

    def _scrubber(self, names: Iterable[str]) -> Scrubber:
        return Scrubber(
            {each: self.placeholders[n].encode() for n in names for each in self._spellings[n]}
        )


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


def spellings(value: str) -> set[bytes]:
    found = {text.encode() for text in (value, *_in_urls(value), *_in_json(value))}
    in_base64 = {binascii.b2a_base64(value.encode(), newline=False).rstrip(b"=")}
    # Inside a longer text in Base64, such as a Basic login, a value starts at one of three offsets.
    # These are the characters that depend on the value alone. Of a short one, too few would.
    for offset in range(3 if len(value) >= _UNGUESSABLE else 0):
        encoded = binascii.b2a_base64(bytes(offset) + value.encode())
        in_base64.add(encoded[-(-offset * 4 // 3) : (offset + len(value)) * 4 // 3])
    for plus, slash in ((b"+", b"/"), (b"-", b"_"), (b"%2B", b"%2F")):
        found |= {each.replace(b"+", plus).replace(b"/", slash) for each in in_base64}
    # Streams hold back a bounded tail. Only an outlandish value has a spelling that outgrows it.
    return {each for each in found if len(each) <= 3 * max(len(value), _LONGEST)}


def _in_urls(value: str) -> set[str]:
    """Encoders differ in the marks that they keep, in how they write a space, and in case."""
    import re
    from urllib.parse import quote

    found = {quote(value, safe) for safe in ("/", "", "!*'()")}  # Python's two, and JavaScript's.
    found |= {quote(value, safe).replace("~", "%7E") for safe in ("", "*", "!*()")}  # Forms.
    found |= {each.replace("%20", "+") for each in found}
    return found | {re.sub("%..", lambda escape: escape[0].lower(), each) for each in found}


def _in_json(value: str) -> set[str]:
    """Many encoders also escape the marks that mean something in HTML."""
    import json

    plain = json.dumps(value)[1:-1]
    return {
        plain,
        plain.replace("/", "\\/"),  # PHP
        plain.translate({ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&"}),  # Go, Rails
        plain.translate({ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&='"}),  # Gson
        plain.translate({ord(mark): f"\\u{ord(mark):04X}" for mark in "<>&+'`"}),  # .NET
    }
