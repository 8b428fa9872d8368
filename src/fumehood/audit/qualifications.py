"""The four qualifications, by written rules. They are read apart, and never added up.

Each rule yields findings, and each finding forces a verdict. The worst one stands.
"""

import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from fumehood.audit.exposure.primitives import CALLS
from fumehood.audit.wall.layers import opaque_wall
from fumehood.results.audit import (
    AuditDocument,
    Concern,
    Finding,
    Identifier,
    Primitive,
    Qualification,
    QualificationVerdict,
    Runtime,
    Shared,
)
from fumehood.results.engine import Advisory, Build

OLDEST_BUILD_DAYS = 365
OLDEST_DATA_DAYS = 30
_WORST_FIRST: tuple[QualificationVerdict, ...] = ("unmet", "undecided", "partly", "met")
_MET: dict[Concern, str] = {
    "escape": "The guest does not call the host's kernel, and no known escape is open.",
    "reconnaissance": "The guest has no egress, and sees none of the host's identifiers.",
    "hardening": "Every thread is filtered, with no_new_privs and no capability.",
    "patching": "It is the latest release in fresh data, and no known advisory applies.",
}
_LEAK_KINDS = {
    **dict.fromkeys(("kernel-hostname-sysctl", "hostname-cmd", "date-tz"), "leak-name"),
    **dict.fromkeys(("machine-id", "etc-hostname"), "leak-files"),
    **dict.fromkeys(("ip-addr", "ip-route", "arp-table"), "egress"),
    "self-mountinfo": "leak-mounts",
    "self-status-caps": "capabilities",
}
_FILES = ("folder", "file")
_POWERS = ("socket", "descriptor", "device", "kernel-file", "capability", "bridge")
_REMEDY_KINDS = {
    "capability": "capabilities",
    "device": "devices",
    "kernel-file": "kernel-files",
    "namespace": "namespaces",
    "descriptor": "descriptors",
    "ipc": "namespaces",
    "bridge": "shared-kernel",
}
_NAMESPACES = {"net": "network-namespace", "pid": "pid-namespace", "ipc": "ipc-namespace"}
_IN_REACH: dict[Concern, str] = {
    "escape": "so a bug in a service of the host's can be an escape",
    "reconnaissance": "so what runs on the host is in sight",
    "hardening": "so the wall does not keep it from what runs on the host",
    "patching": "so the builds of the host's services matter too, and they were not looked at",
}
_SEE_MORE = "Audit it as root on the machine that runs it, by its name, `--container` or `--pid`."


class _Found(NamedTuple):
    verdict: QualificationVerdict
    text: str
    fix: str | None = None


def qualify(audit: AuditDocument) -> list[Qualification]:
    rules: dict[Concern, Iterator[_Found]] = {
        "escape": _escape(audit),
        "reconnaissance": _reconnaissance(audit),
        "hardening": _hardening(audit),
        "patching": _patching(audit),
    }
    qualifications = []
    for concern, rule in rules.items():
        findings = [*rule, *_shared_namespaces(audit, concern), *_vantage(audit, concern)]
        found = sorted(findings, key=lambda each: _WORST_FIRST.index(each.verdict))
        verdict = found[0].verdict if found else "met"
        qualifications.append(
            Qualification(
                id=concern,
                verdict=verdict,
                reason=_MET[concern] if verdict == "met" else found[0].text,
                findings=[Finding(text=each.text, fix=each.fix) for each in found],
            )
        )
    return qualifications


@cache
def remedies() -> dict[str, dict[str, str]]:
    return tomllib.loads(files("fumehood.audit").joinpath("remedies.toml").read_text("utf-8"))


def _fix(kind: str, runtime: Runtime) -> str:
    known = remedies()[kind]
    return known.get(runtime.engine or "") or known.get(runtime.engine_class or "") or known["any"]


def _escape(audit: AuditDocument) -> Iterator[_Found]:
    runtime = audit.runtime
    if runtime.engine_class == "none":
        text = (
            "It has no wall of its own."
            if audit.enclosed_by
            else "There is no sandbox to escape from."
        )
        yield _Found("unmet", text, _fix("no-sandbox", runtime))
        return
    for each in audit.shared or []:
        if each.standing == "way":
            text = f"It has {each.label}, a known way to the host: {each.why}."
            yield _Found("unmet", text, _fix(_REMEDY_KINDS.get(each.kind, "shared"), runtime))
    # To read a file is reconnaissance. To write one, or to hold anything else, may be more.
    yield from _open_things(
        audit,
        "undecided",
        lambda each: each.kind in _POWERS or (each.kind in _FILES and each.writable),
    )
    if not audit.saw_all_shared:
        why = audit.unseen.get("files") or audit.unseen.get("descriptors") or "nobody looked"
        yield _Found("undecided", f"Not all that it shares with the host is known ({why}).")
    if runtime.engine_class is None:
        yield _Found("undecided", "The runtime could not be seen.", _SEE_MORE)
        return
    if runtime.privileged:
        text = "The guest has CAP_SYS_ADMIN on the host, and needs no bug to get out."
        yield _Found("unmet", text, _fix("privileged", runtime))
    elif runtime.privileged is None:
        yield _Found("undecided", "Whether it is privileged could not be read.", _SEE_MORE)
    if runtime.kernel == "host":
        text = "It runs on the host's kernel, so one kernel bug can be an escape."
        yield _Found("partly", text, _fix("shared-kernel", runtime))
    if runtime.emulated:
        text = "The CPU is emulated, which QEMU does not support as a security boundary."
        yield _Found("partly", text, _fix("emulated", runtime))
    # A primitive that reaches a kernel of the guest's own is not the host's attack surface.
    on_host = [row for row in audit.primitives if "host" in (row.kernel, runtime.kernel)]
    reached: dict[str, list[str]] = {}
    for row in on_host:
        if row.verdict == "reachable":
            files_kind = "devices" if row.id.startswith("dev_") else "kernel-files"
            reached.setdefault("calls" if row.id in CALLS else files_kind, []).append(row.id)
    for kind, names in reached.items():
        text = f"It reaches the host's kernel by {', '.join(names)}."
        yield _Found("unmet", text, _fix(kind, runtime))
    yield from _open_rows("primitives", on_host)
    for advisory in audit.build.advisories:
        if advisory.advisory_class in ("escape", "unclassified"):
            yield from _advisory(advisory, certain=advisory.advisory_class == "escape")
    if audit.build.not_known:
        yield _Found("undecided", "Whether an escape advisory applies is not known: see patching.")


def _reconnaissance(audit: AuditDocument) -> Iterator[_Found]:
    runtime, egress = audit.runtime, audit.egress
    if egress.verdict in ("open", "routed"):
        yield _Found("unmet", egress.reason, _fix("egress", runtime))
    elif egress.verdict == "inconclusive":
        yield _Found("undecided", f"Egress is undecided. {egress.reason}")
    if egress.link_local_routed:
        text = "A route covers the link-local address of cloud metadata services."
        yield _Found("unmet", text, _fix("link-local", runtime))
    leaks: dict[str, list[str]] = {}
    for row in audit.identifiers:
        if row.verdict == "leak":
            leaks.setdefault(_LEAK_KINDS.get(row.id, "leak-machine"), []).append(row.id)
    for kind, names in leaks.items():
        yield _Found("unmet", f"It sees the host's {', '.join(names)}.", _fix(kind, runtime))
    yield from _open_rows("identifiers", audit.identifiers)
    yield from _open_things(audit, "unmet", lambda each: each.kind in _FILES)
    yield from _open_things(audit, "undecided", lambda each: each.kind in ("ipc", "bridge"))


def _hardening(audit: AuditDocument) -> Iterator[_Found]:
    if audit.wall.threads is None:
        yield _Found("undecided", "The second wall could not be seen.", _SEE_MORE)
        return
    # A saved audit may lack a layer.
    unread = opaque_wall("The audit did not read this layer.").layers
    layers = {layer.id: layer for layer in (*unread, *audit.wall.layers)}
    wanted: dict[str, QualificationVerdict] = {
        "seccomp": "unmet",
        "no-new-privs": "partly",
        "capabilities": "partly",
    }
    for name, verdict in wanted.items():
        layer = layers[name]
        if layer.state in ("unknown", "opaque"):
            yield _Found("undecided", f"{name}: {layer.reason}", _SEE_MORE)
        elif layer.state != "on":
            yield _Found(verdict, f"{name}: {layer.reason}", _fix(name, audit.runtime))
    for name in _NAMESPACES.values() if audit.runtime.kernel == "host" else ():
        if layers[name].state in ("unknown", "opaque"):
            yield _Found("undecided", f"{name}: {layers[name].reason}", _SEE_MORE)
    # These two are advice: they are shown, and leave the verdict as it is.
    if layers["user"].state == "off":
        yield _Found("met", "It runs as the host's root.", _fix("user", audit.runtime))
    if all(layers[name].state in ("off", "inherited") for name in ("memory-limit", "rlimits")):
        yield _Found("met", "It has no memory limit of its own.", _fix("limits", audit.runtime))


def _patching(audit: AuditDocument) -> Iterator[_Found]:
    build = audit.build
    for advisory in build.advisories:
        yield from _advisory(advisory)
    refresh = "Run `fumehood refresh`." if isinstance(build, Build) and build.version else None
    for reason in build.not_known:
        yield _Found(
            "undecided", reason, refresh or "Check the version against its own advisories."
        )
    if isinstance(build, Build):
        if build.releases_behind:
            age = build.release_age_days
            text = f"{build.engine} {build.version} is behind by {build.releases_behind} or more "
            text += "releases" + (f", and {age} days old." if age is not None else ".")
            too_old = age is not None and age > OLDEST_BUILD_DAYS
            yield _Found(
                "unmet" if too_old else "partly", text, f"Upgrade to {build.latest} or later."
            )
        if build.data_age_days > OLDEST_DATA_DAYS:
            text = f"The releases and advisories are {build.data_age_days} days old."
            yield _Found("undecided", text, "Run `fumehood refresh`.")
    if kernel := build.host_kernel:
        yield _Found("met", f"Linux {kernel.version or 'of unknown version'}: {kernel.note}")
    if audit.pins is not None:
        yield from _pins(audit)


def _shared_namespaces(audit: AuditDocument, concern: Concern) -> Iterator[_Found]:
    """The host's network, processes and IPC put its services in reach, whatever else holds."""
    kinds = {each.name for each in audit.shared or [] if each.kind == "namespace"}
    if any(each.name == "runsc --network=host" for each in audit.wall.loosened or []):
        kinds.add("net")
    off = {layer.id for layer in audit.wall.layers if layer.state == "off"}
    of_the_wall = {kind for kind, layer in _NAMESPACES.items() if layer in off}
    if audit.runtime.kernel == "host":
        kinds |= of_the_wall
    fix = _fix("namespaces", audit.runtime)
    if named := ", ".join(_NAMESPACES[kind] for kind in _NAMESPACES if kind in kinds):
        yield _Found("partly", f"It shares the host's {named}, {_IN_REACH[concern]}.", fix)
    elif of_the_wall and concern == "hardening":
        named = ", ".join(sorted(_NAMESPACES[kind] for kind in of_the_wall))
        yield _Found("met", f"The engine, though not the guest, is in the host's {named}.", fix)


def _vantage(audit: AuditDocument, concern: Concern) -> Iterator[_Found]:
    """Nothing is `met` on the word of an audit that could not see the real host."""
    if audit.backend == "inside":
        yield _Found("undecided", "From inside, the host's side cannot be seen.", _SEE_MORE)
    elif audit.enclosed_by and concern in ("escape", "reconnaissance"):
        text = f"The audit ran inside {audit.enclosed_by}, and so did not see the real host."
        yield _Found("undecided", text, "Run it on the machine itself.")


def _open_things(
    audit: AuditDocument, verdict: QualificationVerdict, counts: Callable[[Shared], bool]
) -> Iterator[_Found]:
    for each in audit.shared or []:
        if each.standing == "open" and counts(each):
            fix = _fix(_REMEDY_KINDS.get(each.kind, "shared"), audit.runtime)
            yield _Found(verdict, f"It has {each.label}: {each.why}.", fix)


def _pins(audit: AuditDocument) -> Iterator[_Found]:
    defaults = [pin for pin in audit.pins or [] if pin.role == "default"]
    if not defaults:
        yield _Found("undecided", "The source has no default pin of the engine that runs.")
    for pin in defaults:
        place = pin.place
        if pin.bump in ("none", "partial"):
            verdict: QualificationVerdict = "unmet" if pin.bump == "none" else "partly"
            fix = "Have Renovate, Dependabot or a workflow propose every release for that line."
            text = f"Bumps of the pin at {place}: {pin.bump}. {pin.bump_reason}"
            yield _Found(verdict, text, fix)
        if pin.bump == "floating":
            text = f"The pin at {place} floats, so it is as new as the last build, and no newer."
            yield _Found("partly", text, "Pin a version, and have a bot propose every release.")
        if pin.version and audit.build.version and pin.version != audit.build.version:
            text = f"{place} pins {pin.version}, but {audit.build.version} runs."
            yield _Found("partly", text, "Deploy what the source pins, or audit the right source.")


def _advisory(advisory: Advisory, *, certain: bool = True) -> Iterator[_Found]:
    fixed = advisory.fixed_in
    fix = (
        f"Upgrade to {fixed} or later."
        if fixed
        else "No fixed release is known. Read the advisory."
    )
    name = f"{advisory.id} ({advisory.advisory_class})"
    if advisory.status == "open":
        text = f"{name} has been open for {advisory.days_exposed} days."
        yield _Found("unmet" if certain else "undecided", text, fix)
    elif advisory.status != "backported":
        yield _Found("undecided", f"{name} is {advisory.status}. {advisory.reason}", fix)


def _open_rows(what: str, rows: list[Primitive] | list[Identifier]) -> Iterator[_Found]:
    if open_rows := [row for row in rows if row.verdict == "inconclusive" and not row.untestable]:
        first = open_rows[0]
        yield _Found("undecided", f"Undecided {what}: {len(open_rows)}. {first.id}: {first.reason}")
