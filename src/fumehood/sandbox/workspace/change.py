"""One difference between a guest's copy of a workspace and what it was given."""

from fumehood._base.startup import Record


class Change(Record):
    """A file or a link, or with a final slash an empty folder. `path` starts from the workspace.

    `kind` is "added", "changed" or "deleted". `danger` says why it deserves a second look, if it
    does. A `protected` change is to something that the host runs or trusts unasked, and `apply`
    leaves it out unless it is named.
    """

    path: str
    kind: str
    danger: str | None
    protected: bool
