"""For tests of jobs."""

from fumehood._base import proc
from fumehood.sandbox.api.sandbox import session_of
from tests.waiting import PATIENCE


def start(box, script, **options):
    return box.start(["bash", "-c", script], **options)


def read_until(job, wanted):
    seen = b""
    while wanted not in seen:
        more = job.read(PATIENCE)
        assert more, f"it ended after {seen!r}"
        seen += more
    return seen


def names(box):
    """Of the guest's living processes, as the host sees them."""
    stats = (proc.read(f"{each}/stat") for each in session_of(box).tier.process_folders())
    parts = (each.partition("(")[2].rpartition(") ") for each in stats if each)
    return sorted(name for name, _, rest in parts if rest[0] not in "ZX")
