"""git's configuration files. We read them ourselves, since git would act on what they say."""

import re
from collections.abc import Iterable

# The key as section.subsection.name, of which only the subsection keeps its case, and the value.
Entry = tuple[str, str]

_TOKEN = re.compile(
    r"""[ \t\r\n]+ | [#;][^\n]*
    | \[ (?P<section>[A-Za-z0-9.-]+) (?:[ \t]+ "(?P<subsection>(?:[^"\\\n]|\\.)*)")? \]
    | (?P<name>[A-Za-z][A-Za-z0-9-]*) [ \t]*
      (?: = (?P<value>(?:[^"\\\n#;] | \\[\s\S] | "(?:[^"\\\n]|\\[\s\S])*+")*+) | (?=\n|\Z))""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
# What `git init`, `clone` and everyday commands write, none of which names a program or a file.
_HARMLESS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks
        |precomposeunicode|autocrlf|eol|sparsecheckout|sparsecheckoutcone)
    | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)
    | user\.(name|email) | init\.defaultbranch | pull\.(rebase|ff) | push\.(default|autosetupremote)
    | remote\..+\.(fetch|tagopt|mirror|promisor|partialclonefilter)
    | branch\..+\.(merge|rebase) | submodule\.(.+\.)?active""",
    re.VERBOSE,
)
_ADDRESS = re.compile(r"(remote|submodule)\..+\.url|branch\..+\.remote")
# `NAME::ADDRESS` and an unknown scheme both run a helper, and `-` could begin an option.
_PLAIN_ADDRESS = re.compile(r"((https?|ssh|git|file)://)?(?!.*(::|://))[\w./~][\w./~@:%+-]*")


def parse(text: str) -> tuple[list[Entry], bool]:
    """Its entries, and whether we understood it to the end."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    entries, section, position = [], "", 0
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token["section"]:
            section = token["section"].lower()
            if token["subsection"] is not None:
                section += "." + re.sub(r"\\(.)", r"\1", token["subsection"])
        elif token["name"]:
            value = "true" if token["value"] is None else _unquote(token["value"])
            entries.append((f"{section}.{token['name'].lower()}", value))
    return entries, position == len(text) and "\0" not in text


def is_harmless(entry: Entry) -> bool:
    key, value = entry
    if _ADDRESS.fullmatch(key):
        return bool(_PLAIN_ADDRESS.fullmatch(value))
    return bool(_HARMLESS.fullmatch(key))


def render(entries: Iterable[Entry]) -> str:
    lines = []
    for key, value in entries:
        header, _, name = key.rpartition(".")
        section, dot, subsection = header.partition(".")
        lines.append(f"[{section} {_quote(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name} = {_quote(value)}")
    return "".join(f"{line}\n" for line in lines)


def _unquote(value: str) -> str:
    return re.sub(
        r'\\([\s\S])|"',
        lambda found: _ESCAPES.get(found[1], found[1] or ""),
        value.strip(" \t\r"),
    )


def _quote(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'
