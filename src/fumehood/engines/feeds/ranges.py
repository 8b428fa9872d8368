"""Reads the ranges that maintainers type into a GitHub advisory, which are free text."""

import re

from fumehood.engines.facts import Span
from fumehood.engines.versions import Version, parse_version, try_version

_LONGEST, _LONGEST_VERSION = 2000, 50
_VERSION = r"v?[0-9]+(?:\.[0-9]+){0,3}(?:-(?:rc|alpha|beta|dev)\.?[0-9]*)?"
_TOKEN = re.compile(
    rf"\s*(?:(?P<low>{_VERSION})\s*(?:-|to|through|\.\.)\s*(?P<high>{_VERSION})"
    rf"|(?P<operator>[<>=]=?)?\s*(?P<version>{_VERSION})|[,;|&]+|and\b|or\b)"
)


def versions_in(text: str) -> list[Version]:
    words = re.findall(_VERSION, text[:_LONGEST].lower())
    found = (try_version(word) for word in words if len(word) <= _LONGEST_VERSION)
    return sorted({version for version in found if version})


def parse_range(text: str) -> list[Span] | None:
    """None unless every word is understood: half of a range could hide an affected version."""
    text = text.strip().lower().replace("≤", "<=").replace("≥", ">=")
    if text in ("*", "all", "all versions"):
        return [Span()]
    spans: list[Span] = []
    start: str | None = None
    place = 0
    while place < len(text):
        token = _TOKEN.match(text, place) if len(text) <= _LONGEST else None
        if token is None or any(len(part or "") > _LONGEST_VERSION for part in token.groups()):
            return None
        place, operator, version = token.end(), token["operator"], token["version"]
        if token["low"]:
            spans.append(Span(introduced=token["low"], last_affected=token["high"]))
        elif operator in (">", ">="):  # `>` is widened to `>=`, which errs on the safe side.
            spans += [Span(introduced=start)] if start else []
            start = version
        elif operator in ("<", "<="):
            end = {"fixed" if operator == "<" else "last_affected": version}
            spans.append(Span(introduced=start or "0", **end))
            start = None
        elif version:
            spans.append(Span(introduced=version, last_affected=version))
    return spans + ([Span(introduced=start)] if start else []) or None


def without_patched(spans: list[Span], patched: list[Version], series_digits: int) -> list[Span]:
    """Takes out each patched release and the rest of its branch.

    `<= 1.2.7, <= 1.3.2`, patched in `1.2.8, 1.3.3`, does not mean that 1.2.8 is affected.
    """
    for fix in patched:
        *kept, last = (*fix.numbers, 0)[:series_digits]
        next_branch = parse_version(".".join(map(str, [*kept, last + 1])) + "-dev")
        pieces = []
        for span in spans:
            if not span.holds(fix):
                pieces.append(span)
                continue
            if parse_version(span.introduced) < fix:
                pieces.append(Span(introduced=span.introduced, fixed=fix.text))
            open_ended = not span.fixed and not span.last_affected
            if span.holds(next_branch) and not (open_ended and fix == patched[-1]):
                pieces.append(span.model_copy(update={"introduced": next_branch.text}))
        spans = pieces
    return spans
