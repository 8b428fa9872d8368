"""Renovate: its configuration, and the rules that hold a manager back."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import json5

from fumehood.pins.bump.coverage import (
    Checkout,
    Coverage,
    glob_matches,
    is_listed,
    mappings,
    strings,
)
from fumehood.pins.bump.renovate_managers import Dependency, dependency_of, is_annotated
from fumehood.pins.text.match import File, PinMatch
from fumehood.pins.text.structured import entries, parse_json, parse_toml

# Renovate reads the first of these that exists, and no other.
_CONFIGS = (
    *(
        f"{folder}renovate.json{end}"
        for folder in ("", ".github/", ".gitlab/")
        for end in ("", "c", "5")
    ),
    *(f".renovaterc{end}" for end in ("", ".json", ".jsonc", ".json5")),
    "package.json",
)
_SELECTING = ("ignoreDeps", "ignorePaths", "includePaths")
# By datasource, the table of an older configuration that stands for a rule on its packages.
_LANGUAGES = {"docker": "docker", "pypi": "python", "crate": "rust", "go": "golang", "npm": "js"}
_LANGUAGES |= {"rubygems": "ruby", "nuget": "dotnet"}
_IGNORE_COMMENT = re.compile(r"#\s*(renovate|pyup):\s*ignore\s*(#|$)")
_PREFIXED_TAG = re.compile(r"(?<![a-z])(alpine|debian|ubuntu|distroless|bin)-[\d$]")
_OWN_VERSIONING = {"versioning", "versionCompatibility"}
_DEPENDENCY_LISTS = (("dependencies",), ("optional-dependencies",))
_OPT_IN = ("git-submodules", "nix")
_IGNORING_TESTS = {
    *(f"config:{name}" for name in ("recommended", "base", "best-practices", "js-app", "js-lib")),
    ":ignoreModulesAndTests",
}
_TEST_PATHS = ["**/{examples,__tests__,test,tests,__fixtures__}/**"]
_HOLDING_BACK = {":disableMajorUpdates", ":approveMajorUpdates", ":dependencyDashboardApproval"}
_HOLDING_BACK |= {"security:only-security-updates"}


def reads(path: str) -> bool:
    return path in _CONFIGS


def coverage(config: File, pin: PinMatch, file: File, checkout: Checkout) -> Iterator[Coverage]:
    if any(map(checkout.read, _CONFIGS[: _CONFIGS.index(config.path)])):
        return
    settings = _settings(config)
    if settings is None:
        if config.path != "package.json":
            yield Coverage("none", f"{config.path} cannot be read as JSON5.")
        return
    found = dependency_of(settings, pin, file)
    if found and checkout.branch:
        found = replace(found, branch=checkout.branch)
    # Renovate's own presets are written group:name. Any other is kept in a repository or package.
    shared = [p for p in strings(settings.get("extends")) if not re.match(r"\w*:\w", p)]
    if found is None and shared and is_annotated(pin, file):
        reason = (
            f"The line is annotated for Renovate, whose preset {shared[0]} cannot be read here."
        )
        yield Coverage("partial", reason)
    elif found is None:
        yield Coverage("none", "Renovate is configured, but no manager reads this line.")
    elif why := _skipped(settings, pin, file, found, checkout) or _refusal(settings, found):
        yield Coverage("none", f"Renovate could read this line, but {why}.")
    elif why := _restriction(settings, found):
        yield Coverage("partial", f"Renovate covers it, but {why}.")
    else:
        doubt = (
            f"Yet its preset {shared[0]} cannot be read, and it never moved it." if shared else None
        )
        yield Coverage("automatic", f"Renovate covers it ({config.path}).", "renovate", doubt)


@lru_cache(maxsize=2)
def _settings(config: File) -> dict[str, Any] | None:
    if config.path == "package.json":
        inner = parse_json(config.text).get("renovate")
        if isinstance(inner, str):
            return {"extends": [inner]}
        return inner if isinstance(inner, dict) else None
    for loads in (json.loads, json5.loads):  # The second is a thousand times slower.
        try:
            settings = loads(config.text)
            repr(settings)  # JSON5 has hexadecimal numbers, which can be too long to print.
        except (ValueError, RecursionError):
            continue
        return settings if isinstance(settings, dict) else None
    return None


def _layers(settings: dict[str, Any], found: Dependency) -> list[dict[str, Any]]:
    """The tables that apply to a dependency. A later one overrides an earlier."""
    managers = mappings([settings.get(manager) for manager in found.managers])
    language = mappings([settings.get(_LANGUAGES.get(found.datasource or "", ""))])
    rules = [rule for rule in mappings(settings.get("packageRules")) if _applies(rule, found)]
    return [settings, *managers, *language, *rules]


def _names(rule: dict[str, Any], kind: str, name: str) -> bool:
    """Renovate merges the older keys for patterns, prefixes and exclusions into one list."""
    listed = []
    for verb, sign in (("match", ""), ("exclude", "!")):
        listed += [sign + each for each in strings(rule.get(f"{verb}{kind}Names"))]
        listed += [f"{sign}{each}{{/,}}**" for each in strings(rule.get(f"{verb}{kind}Prefixes"))]
        patterns = strings(rule.get(f"{verb}{kind}Patterns"))
        listed += [sign + (each if each == "*" else f"/{each}/") for each in patterns]
    return is_listed(listed, name)


def _applies(rule: dict[str, Any], found: Dependency) -> bool:
    """A condition that cannot be judged here is taken to hold, if the rule only restricts."""
    for key, wanted in rule.items():
        if by_name := re.fullmatch(r"(?:match|exclude)(Package|Dep)(Names|Patterns|Prefixes)", key):
            holds = _names(rule, by_name[1], found.name)
        elif key in ("matchFileNames", "matchPaths", "matchFiles"):
            holds = is_listed(wanted, found.file)
        elif key == "matchBaseBranches":
            holds = is_listed(wanted, found.branch)
        elif key == "matchManagers":
            holds = any(is_listed(wanted, manager) for manager in found.managers)
        elif key == "matchDatasources" and found.datasource:
            holds = is_listed(wanted, found.datasource)
        elif key == "matchUpdateTypes" and not {"major", "minor", "patch"} & set(strings(wanted)):
            holds = False  # Pinning and digests bring no release.
        elif key == "matchDepTypes":
            kinds = ("indirect",) if found.indirect else ("require", "dependencies", "final")
            holds = any(kind.endswith(kinds) for kind in strings(wanted))
        else:
            holds = not _is_unjudged(key) or rule.get("enabled") is not True
        if not holds:
            return False
    return True


def _is_conditional(rule: dict[str, Any], found: Dependency) -> bool:
    """Whether a rule that applies may yet hold for only some of the updates."""
    return any(_is_unjudged(k) and not (k == "matchDatasources" and found.datasource) for k in rule)


def _is_unjudged(key: str) -> bool:
    judged = r"match(Package|Dep)(Names|Patterns|Prefixes)|match(File|Path|Managers|DepTypes|Base)"
    return key.startswith("match") and not re.match(judged, key)


def _skipped(
    settings: dict[str, Any], pin: PinMatch, file: File, found: Dependency, checkout: Checkout
) -> str | None:
    """Why a built-in manager that reads the line would pass it over."""
    line = file.lines[pin.line - 1] if pin.line else ""
    has_versioning = any(_OWN_VERSIONING & table.keys() for table in _layers(settings, found))
    if {"pip_requirements", "asdf"} & set(found.managers) and _IGNORE_COMMENT.search(line):
        return "a comment tells it not to"
    is_image = found.datasource == "docker" and "regex" not in found.managers
    if is_image and pin.engine == "deno" and _PREFIXED_TAG.search(line) and not has_versioning:
        return "it finds no version in a tag that starts with a word"
    if pin.locked and "pep621" in found.managers:
        project = entries(parse_toml(checkout.read(found.file)).get("project"))
        if any(keys[:1] in _DEPENDENCY_LISTS and value == pin.name for keys, value in project):
            return "it skips a dependency that is asked for with no version"
    return None


def _refusal(settings: dict[str, Any], found: Dependency) -> str | None:
    presets = strings(settings.get("extends"))
    managers = strings(settings.get("enabledManagers"))
    if managers and not set(managers) & set(found.managers):
        return f"its {found.managers[0]} manager is not enabled"
    if ":disableRenovate" in presets or (
        "docker:disable" in presets and found.datasource == "docker"
    ):
        return "a preset switches it off"
    own = mappings([settings.get(manager) for manager in found.managers])
    for manager in own:  # A manager's own table overrides the top level's.
        settings = settings | {key: manager[key] for key in _SELECTING if key in manager}
    if found.name in strings(settings.get("ignoreDeps")):
        return f"it ignores {found.name}"
    ignored = _TEST_PATHS if _IGNORING_TESTS.intersection(presets) else []
    ignored = strings(settings.get("ignorePaths", ignored))
    if any(path in found.file or glob_matches(path, found.file) for path in ignored):
        return "it ignores this path"
    if settings.get("includePaths") and not is_listed(settings["includePaths"], found.file):
        return "its includePaths leave this file out"
    layers = [t for t in _layers(settings, found) if not _is_conditional(t, found)]
    switches = [table["enabled"] for table in layers if "enabled" in table]
    if settings.get("enabled") is False or switches[-1:] == [False]:
        return "it is switched off for it"
    # Listing a manager in enabledManagers does not switch it on, and no package rule can.
    switched = [table["enabled"] for table in own if "enabled" in table]
    if switched[-1:] == [False] or (found.managers[0] in _OPT_IN and not switched):
        return f"its {found.managers[0]} manager is off until it is enabled"
    # Go's indirect requirements can be enabled by a package rule. A lock file's are not read.
    rules = [table for table in layers if table in mappings(settings.get("packageRules"))]
    by_rule = found.managers == ("gomod",) and any(rule.get("enabled") is True for rule in rules)
    if found.indirect and not by_rule:
        return "it leaves indirect dependencies alone"
    return None


def _restriction(settings: dict[str, Any], found: Dependency) -> str | None:
    for preset in strings(settings.get("extends")):
        if preset in _HOLDING_BACK or (preset, found.datasource) == (
            "docker:disableMajor",
            "docker",
        ):
            return f"its preset {preset} holds updates back"
    branches = settings.get("baseBranchPatterns") or settings.get("baseBranches")
    if branches and "$default" not in strings(branches) and not is_listed(branches, found.branch):
        return f"not on the branch {found.branch}"
    for table in _layers(settings, found):
        if table.get("enabled") is False and _is_conditional(table, found):
            kinds = ", ".join(strings(table.get("matchUpdateTypes"))) or "some"
            return f"a rule switches off {kinds} updates"
        if table.get("rangeStrategy") == "in-range-only":
            return "only within the manifest's range"
        if table.get("mode") == "silent" or table.get("dryRun"):
            return "it is set to propose nothing"
        if any(part.get("dependencyDashboardApproval") for part in mappings([table.get("major")])):
            return "a person must ask for each major update"
        if "allowedVersions" in table:
            return f"only for versions {table['allowedVersions']}"
        if table.get("dependencyDashboardApproval") is True:
            return "a person must ask for each update"
        for kind in ("major", "minor", "patch"):
            if any(part.get("enabled") is False for part in mappings([table.get(kind)])):
                return f"{kind} updates are switched off"
    return None
