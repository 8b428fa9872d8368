"""Scores what each backend claims, and flags the claims that this run's probes contradict."""

import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import Any

from fumehood.results.bench import BackendInfo, Result
from fumehood.results.scorecard import Claim, Layer, Scorecard, Source


def score(backends: Sequence[BackendInfo], results: Sequence[Result]) -> Scorecard:
    rubric, data = _load("rubric"), _load("claims")
    claims = []
    for backend in backends:
        # What an imitation does says nothing about its vendor's claims.
        failed = {
            result.probe
            for result in results
            if (result.backend, result.profile) == (backend.name, backend.profile)
            and result.verdict == "fail"
            and not backend.stand_in
        }
        for layer, entry in _entries(data["claims"], backend).items():
            points, probes = _points_and_probes(entry, rubric[layer])
            claim = Claim(
                backend=backend.name,
                profile=backend.profile,
                layer=layer,
                score=points,
                claim=entry["claim"],
                sources=[Source(**data["sources"][key]) for key in entry["from"]],
                probes=probes,
                contradicted_by=[probe for probe in probes if probe in failed],
            )
            claims.append(claim)
    layers = [Layer(id=key, name=it["name"], levels=it["levels"]) for key, it in rubric.items()]
    return Scorecard(as_of=data["as_of"], layers=layers, claims=claims)


def _load(part: str) -> dict[str, Any]:
    file = resources.files("fumehood.bench").joinpath(f"scorecard_{part}.toml")
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _entries(claims: dict[str, Any], backend: BackendInfo) -> dict[str, dict[str, Any]]:
    """The backend's entry for each layer, under its profile and its command line."""
    own = claims.get(backend.name, {})
    merged = claims.get(own.get("like"), {}) | own | own.get(backend.profile, {})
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
