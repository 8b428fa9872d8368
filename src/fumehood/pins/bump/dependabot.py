"""Dependabot, which reads package manifests and no other kind of line."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

from fumehood.pins.bump.coverage import Checkout, Coverage, glob_matches, mappings, strings
from fumehood.pins.text.match import File, PinMatch
from fumehood.pins.text.paths import base_name, is_dockerfile, is_within
from fumehood.pins.text.structured import entries, parse_json, parse_toml
from fumehood.pins.text.values import kind_of

_MOST_UPDATES = 200
# The files that each ecosystem's fetcher takes from its folder, where it does not take them all.
_REQUIREMENTS = r".*\.(txt|in)|pyproject\.toml"
_FILES = {
    "pip": rf"{_REQUIREMENTS}|setup\.(py|cfg)|pipfile(\.lock)?|poetry\.lock",
    "uv": rf"{_REQUIREMENTS}|uv\.lock",
    "docker": r".*(docker|container)file.*|[^.].*\.ya?ml",
    "docker-compose": r".*compose(-\w+)?(\.[\w-]+)?\.ya?ml",
    "npm": r"package(-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-lock\.yaml",
    "bun": r"package\.json|bun\.lock",
    "gomod": r"go\.mod",
}
_SAME_PACKAGES = {"uv": "pip", "bun": "npm"}
_UNREAD_SYNTAX = {
    "copy": "reads only the FROM lines",
    "from-arg": "does not follow an ARG",
    "replace": "leaves a replaced module alone",
    "override": "does not update overrides",
}


def reads(path: str) -> bool:
    return path in (".github/dependabot.yml", ".github/dependabot.yaml")


def coverage(config: File, pin: PinMatch, file: File, checkout: Checkout) -> Iterator[Coverage]:
    updates = _updates(config)
    if updates is None:
        yield Coverage("none", f"{config.path} cannot be read as YAML of version 2.")
        return
    covering = [
        update
        for update in updates
        for ecosystem in strings(update.get("package-ecosystem"))
        if _reads_file(ecosystem, pin, file) and _has_folder(update, pin, checkout)
    ]
    if not covering:
        yield Coverage("none", "Dependabot is configured, but not for this line.")
    for update in covering:
        if why := _refusal(update, pin):
            yield Coverage("none", f"Dependabot reads this file, but {why}.")
        elif why := _restriction(update, pin, checkout.branch):
            yield Coverage("partial", f"Dependabot covers it, but {why}.")
        else:
            yield Coverage("automatic", f"Dependabot covers it ({config.path}).", "dependabot")


@lru_cache(maxsize=2)
def _updates(config: File) -> list[dict[str, Any]] | None:
    try:
        # The base loader makes only strings, lists and tables, whatever tags the file has.
        settings = yaml.load(config.text, yaml.BaseLoader)
        updates = mappings(settings["updates"])[:_MOST_UPDATES]
        return updates if settings.get("version", "2") == "2" else None
    except (yaml.YAMLError, RecursionError, LookupError, TypeError):
        return None


def _reads_file(ecosystem: str, pin: PinMatch, file: File) -> bool:
    name = base_name(pin.file)
    own = pin.ecosystem or ("docker" if pin.syntax == "from-arg" else "")
    if _SAME_PACKAGES.get(ecosystem, ecosystem) != _SAME_PACKAGES.get(own, own) or not own:
        return False
    if ecosystem == "docker" and not is_dockerfile(pin.file):
        # Of YAML it reads Helm's values and the images of Kubernetes resources.
        is_resource = "apiVersion:" in file.text and "kind:" in file.text
        if "kustomization" in name or not (is_resource or "values" in name):
            return False
    return bool(re.fullmatch(_FILES.get(ecosystem, ".*"), name))


def _has_folder(update: dict[str, Any], pin: PinMatch, checkout: Checkout) -> bool:
    folder = posixpath.dirname(pin.file)
    for listed in strings(update.get("directory")) + strings(update.get("directories")):
        wanted = posixpath.normpath(f"/{listed}").strip("/")
        excluded = (
            posixpath.join(wanted, p).rstrip("/") for p in strings(update.get("exclude-paths"))
        )
        if any(glob_matches(p, pin.file) or is_within(pin.file, p) for p in excluded):
            continue
        if glob_matches(wanted, folder):
            return True
        # Requirements files are also taken from one folder down.
        is_list = pin.ecosystem == "pip" and pin.file.endswith((".txt", ".in"))
        if is_list and glob_matches(wanted, posixpath.dirname(folder)):
            return True
        if is_within(pin.file, wanted) and _is_member(pin, wanted, checkout):
            return True
    return False


def _is_member(pin: PinMatch, top: str, checkout: Checkout) -> bool:
    """Whether the project at `top` brings in the pin's folder. One with its own lock is apart."""
    if pin.ecosystem == "gitsubmodule":
        return True
    members: list[str] = []
    if pin.ecosystem == "cargo":
        manifest = entries(parse_toml(checkout.read(posixpath.join(top, "Cargo.toml"))))
        members = strings(
            [value for keys, value in manifest if keys[-1:] in (("members",), ("path",))]
        )
    elif pin.ecosystem == "npm":
        manifest = entries(parse_json(checkout.read(posixpath.join(top, "package.json"))))
        members = strings([value for keys, value in manifest if keys[:1] == ("workspaces",)])
    folders = (posixpath.normpath(posixpath.join(top, member)) for member in members)
    return not pin.locked and any(glob_matches(f, posixpath.dirname(pin.file)) for f in folders)


def _naming(rules: object, pin: PinMatch) -> list[dict[str, Any]]:
    return [
        rule
        for rule in mappings(rules)
        for pattern in strings(rule.get("dependency-name", "*"))
        if fnmatch.fnmatch(pin.name.lower(), pattern.lower())
    ]


def _refusal(update: dict[str, Any], pin: PinMatch) -> str | None:
    if pin.syntax in _UNREAD_SYNTAX:
        return _UNREAD_SYNTAX[pin.syntax]
    if update.get("open-pull-requests-limit") == "0":
        return "may open no pull request"
    ignoring = _naming(update.get("ignore"), pin)
    if any(not rule.get("versions") and not rule.get("update-types") for rule in ignoring):
        return f"ignores {pin.name}"
    patterns = strings(update.get("patterns"))
    if patterns and not any(fnmatch.fnmatch(pin.name, pattern) for pattern in patterns):
        return f"its patterns leave out {pin.name}"
    kinds = ("all", "indirect") if pin.indirect else ("all", "direct", "production")
    if pin.role == "test" and not pin.indirect:
        kinds = ("all", "direct", "development")
    if update.get("allow"):
        allowing = _naming(update["allow"], pin)
        if not any(rule.get("dependency-type", "all") in kinds for rule in allowing):
            return f"its allow list leaves out {pin.name}"
    elif pin.indirect:
        return "leaves indirect dependencies alone"
    return None


def _restriction(update: dict[str, Any], pin: PinMatch, branch: str | None) -> str | None:
    for rule in _naming(update.get("ignore"), pin):
        skipped = strings(rule.get("update-types")) + strings(rule.get("versions"))
        return f"ignores {', '.join(skipped)}".replace("version-update:", "")
    if pin.ecosystem == "gomod" and "wasmtime-go" in pin.name:
        return "not across major versions, each of which is a module of its own"
    if pin.syntax == "git" and kind_of(pin.engine or "", pin.raw) != "version":
        return "it follows a commit, not releases"
    if update.get("versioning-strategy") == "lockfile-only":
        return "only within the manifest's range"
    for target in strings(update.get("target-branch")):
        if target not in ((branch,) if branch else ("main", "master")):
            return f"on the branch {target}"
    return None
