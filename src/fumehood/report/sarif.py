"""SARIF 2.1.0: every finding that is not good, with each pin at its file and line."""

import hashlib
import json
import os
import re
from urllib.parse import quote

from fumehood import __version__
from fumehood._base.terminal import neutralise
from fumehood.report.collection import Collection
from fumehood.report.findings import Finding, findings

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LEVELS = {"bad": "error", "weak": "warning", "undecided": "warning", "skipped": "note"}

Json = dict[str, object]


def render(results: Collection) -> str:
    found = [finding for finding in findings(results) if finding.state != "good"]
    rules = {_plain(finding.rule): _rule(finding) for finding in found}
    driver = {"name": "fumehood", "version": __version__, "rules": list(rules.values())}
    whole = all(saved.document.complete for saved in results.documents)
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": whole}],
        "results": [_result(finding) for finding in found],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _plain(text: str) -> str:
    return neutralise(text, one_line=True)


def _message(text: str) -> Json:
    """Even in SARIF's plain text, brackets make a link and braces a placeholder."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", _plain(text))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}


def _rule(finding: Finding) -> Json:
    properties: Json = {"tags": ["security"]}
    if finding.cvss is not None and 0 < finding.cvss <= 10:
        properties["security-severity"] = str(finding.cvss)
    title = _message(finding.rule_title)
    return {
        "id": _plain(finding.rule),
        "shortDescription": title,
        "fullDescription": title,
        "help": title,
        "properties": properties,
    }


def _result(finding: Finding) -> Json:
    # Without a pin's line, so that an alert survives an edit above it.
    owner = finding.file if finding.pinned else finding.subject
    identity = hashlib.sha256(_plain(f"{finding.rule} {owner}").encode()).hexdigest()
    place: Json = {"artifactLocation": {"uri": _uri(finding)}}
    if finding.line is not None and finding.line > 0:
        place["region"] = {"startLine": finding.line}
    elif not finding.pinned:
        place["region"] = {"startLine": 1}
    return {
        "ruleId": _plain(finding.rule),
        "level": _LEVELS[finding.state],
        "message": _message(f"{finding.subject}: {finding.text}"),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"fumehood/v1": identity},
        "properties": {"command": _plain(finding.command)} if finding.command else {},
    }


def _uri(finding: Finding) -> str:
    """Always relative, and never upward, whatever the file is called."""
    path = finding.file
    if not finding.pinned:
        path = os.path.relpath(path)
        path = os.path.basename(path) if path.startswith("../") else path
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    return quote("/".join(parts) or ".", errors="backslashreplace")
