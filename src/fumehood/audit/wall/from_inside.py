"""The second wall as the guest itself can read it. Only one on the host's kernel faces it."""

from fumehood.audit.runtime.enclosure import FIRST_NAMESPACES
from fumehood.audit.runtime.recognition import Recognition
from fumehood.audit.wall.layers import NAMESPACE_LAYERS, Reading, as_layers, opaque_wall
from fumehood.audit.wall.settings import with_the_guests_view
from fumehood.host.procfs import CAP_SYS_ADMIN
from fumehood.lab.survey import Survey
from fumehood.results.audit import Wall

_NOT_FROM_HERE: Reading = ("unknown", "It cannot be told from inside.")


def wall_from_inside(survey: Survey, found: Recognition) -> Wall:
    opaque = opaque_wall("What confines the engine cannot be seen from inside.")
    if found.kernel != "host" or survey.held is None:
        return with_the_guests_view(opaque, survey)
    held = int(survey.held, 16)
    readings: dict[str, Reading] = {
        "seccomp": ("on", "It has a filter.") if survey.filters else ("off", "It has no filter."),
        "no-new-privs": ("on", "Set.") if survey.no_new_privileges else ("off", "Not set."),
        "capabilities": (
            "off" if held & CAP_SYS_ADMIN else "partial" if held else "on",
            f"It holds {held.bit_count() or 'none'}.",
        ),
    }
    for kind, name in NAMESPACE_LAYERS.items():
        if survey.namespaces.get(kind) == FIRST_NAMESPACES[kind]:
            readings[name] = ("off", "The kernel's first, and so the host's.")
        elif kind in survey.namespaces and kind not in ("net", "mnt"):
            readings[name] = ("on", "Not the kernel's first, though others may be in it.")
    if survey.uid == 0 and survey.namespaces.get("user") == FIRST_NAMESPACES["user"]:
        readings["user"] = ("off", "It is the host's root.")
    wall = Wall(
        threads=1,
        filtered_threads=int(survey.filters > 0),
        no_new_privs=survey.no_new_privileges,
        layers=as_layers({row.id: readings.get(row.id, _NOT_FROM_HERE) for row in opaque.layers}),
    )
    return with_the_guests_view(wall, survey)
