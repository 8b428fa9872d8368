"""Scores what each backend claims, and flags the claims that this run's probes contradict."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from fumehood.results.bench import BackendInfo, Result, Verdict
from fumehood.results.scorecard import Claim, Layer, Scorecard, Source


def score(backends: Sequence[BackendInfo], results: Sequence[Result]) -> Scorecard:
    rubric, data = _load("rubric"), _load("claims")
    claims = []
    for backend in backends:
        # What an imitation does says nothing about its vendor's claims.
        own = [
            result
            for result in results
            if (result.backend, result.profile) == (backend.name, backend.profile)
            and not backend.stand_in
        ]
        verdicts = {result.probe: result.verdict for result in own} | _log_check(own)
        for layer, entry in _entries(data["claims"], backend).items():
            points, probes = _points_and_probes(entry, rubric[layer])
            against = [probe for probe in probes if verdicts.get(probe) == "fail"]
            backed = 0 if against else _backed(entry, rubric[layer], verdicts)
            claim = Claim(
                backend=backend.name,
                profile=backend.profile,
                layer=layer,
                score=points,
                claim=entry["claim"],
                sources=[Source(**data["sources"][key]) for key in entry["from"]],
                probes=probes,
                contradicted_by=against,
                backed=backed,
                unmeasured=bool(points) and not backed and not against,
            )
            claims.append(claim)
    layers = [Layer(id=key, name=it["name"], levels=it["levels"]) for key, it in rubric.items()]
    return Scorecard(as_of=data["as_of"], layers=layers, claims=claims)


def _load(part: str) -> dict[str, Any]:
    file = resources.files("fumehood.bench").joinpath(f"scorecard_{part}.toml")
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _entries(claims: dict[str, Any], backend: BackendInfo) -> dict[str, dict[str, Any]]:
    """The backend's entry for each layer, under its profile and its command line."""
    merged = own = claims.get(backend.name, {})
    model = own
    while model := claims.get(model.get("like")):
        merged = model | merged
    merged = merged | own.get(backend.profile, {})
    entries = {key: entry for key, entry in sorted(merged.items()) if key.startswith("L")}
    for key, entry in entries.items():
        if "instead" in entry and entry["instead"]["when"] in (backend.command or ""):
            entries[key] = entry["instead"]
    return entries


def _points_and_probes(entry: dict[str, Any], layer: dict[str, Any]) -> tuple[int, list[str]]:
    if "limits" in entry:
        return len(entry["limits"]), entry["limits"]
    promised = layer.get("probes", {}).items()
    probes = [probe for least, ids in promised if entry["score"] >= int(least) for probe in ids]
    return entry["score"], probes


def _backed(entry: dict[str, Any], layer: dict[str, Any], verdicts: Mapping[str, str]) -> int:
    """The highest score, up to the claim, whose probes passed, with those of all scores below."""
    if "limits" in entry:
        return sum(verdicts.get(probe) == "pass" for probe in entry["limits"])
    backed = 0
    for level, probes in layer.get("shown_by", layer.get("probes", {})).items():
        if any(verdicts.get(probe) != "pass" for probe in probes):
            break
        backed = min(int(level), entry["score"])
    return backed


def _log_check(results: Sequence[Result]) -> dict[str, Verdict]:
    """Whether a request that the product denied showed in its log, where a probe looked."""
    for result in results:
        facts = result.evidence.get("facts")
        if isinstance(facts, dict) and "denial_logged" in facts:
            return {"log": "pass" if facts["denial_logged"] else "fail"}
    return {}
