"""What a guest says that it saw. A sandbox can print anything, so every field is bounded."""

from typing import Annotated, Literal

from pydantic import Field

from fumehood.backends.tools import address
from fumehood.results.document import Record

Word = Annotated[str, Field(max_length=255)]
GuestPath = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
Mask = Annotated[str, Field(pattern=r"^[0-9a-f]{1,16}$")]
Port = Annotated[int, Field(ge=0, le=99_999)]
_MOST = 1000


class Entry(Record):
    """A file of any kind. `device`, `inode` and `modified` say which one it is."""

    path: GuestPath
    """For a descriptor, its number, or else the path by which the guest can use it."""
    kind: Literal["folder", "file", "socket", "pipe", "character", "block", "other"]
    device: Word
    inode: Word
    modified: Word = "0"
    mode: int | None = None
    node: Word | None = None
    """The `major:minor` that a device file stands for."""
    target: GuestPath | None = None
    """What a descriptor was opened as."""
    readable: bool = False
    writable: bool = False
    covered: bool = False
    """A folder that holds nothing but other mounts, links and the system's own folders."""


class Proxy(Record):
    name: Word
    """The variable that names it."""
    scheme: Word = ""
    host: Word
    port: Port
    listening: bool | None = None
    """Whether something has that port, where it is on the guest's loopback and that is known."""

    @property
    def address(self) -> str:
        return address(self.host, self.port)


class Survey(Record):
    version: Literal[1]
    platform: Word
    native: bool
    """The guest makes system calls itself. If not, a runtime decides what it can use."""
    unseen: dict[Word, Word] = Field(default_factory=dict, max_length=20)
    """Each section that the guest could not look at, with the error."""

    release: Word | None = None
    boot_id: Word | None = None
    booted: float | None = Field(default=None, allow_inf_nan=False)
    namespaces: dict[Word, int] = Field(default_factory=dict, max_length=20)

    uid: int | None = None
    uid_map: str | None = Field(default=None, max_length=1000)
    held: Mask | None = None
    bounding: Mask | None = None
    no_new_privileges: bool = False
    filters: int = 0

    mountinfo: str | None = Field(default=None, max_length=1 << 20)
    entries: list[Entry] = Field(default_factory=list, max_length=_MOST)
    """Each mount, each folder that allows more than its parent, and each special file."""
    cut: bool = False
    """There were more entries than these, or more folders than could be searched for mounts."""
    landmarks: list[tuple[GuestPath, GuestPath]] = Field(default_factory=list, max_length=_MOST)
    """A path of the host's, and a path of the guest's that ends in the same names."""
    interpreter: list[GuestPath] = Field(default_factory=list, max_length=4)
    """The folders that the guest's own interpreter is installed in."""
    kernel_files: list[GuestPath] = Field(default_factory=list, max_length=_MOST)
    device_rules: list[Word] = Field(default_factory=list, max_length=_MOST)
    """The lines of `devices.list`, which only version 1 of cgroups has."""
    descriptors: list[Entry] = Field(default_factory=list, max_length=_MOST)

    ipc: list[Word] = Field(default_factory=list, max_length=_MOST)
    listeners: list[Port] = Field(default_factory=list, max_length=_MOST)
    udp_listeners: list[Port] = Field(default_factory=list, max_length=_MOST)
    abstract_sockets: list[Word] = Field(default_factory=list, max_length=_MOST)
    unix_sockets: bool = True
    """False if the guest was refused a Unix socket of its own."""
    proxies: list[Proxy] = Field(default_factory=list, max_length=100)
    bridges: list[Word] = Field(default_factory=list, max_length=20)
