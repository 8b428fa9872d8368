"""A /proc that shows a sandbox's own processes and sockets, and nothing of the machine.

The kernel's `subset=pid` would do that, but leaves no place for the made-up `meminfo` or `stat`
that `ps` and others need. So we take a whole /proc, and cover each of its other entries.
"""

import os

from fumehood.sandbox.worker.walls import namespaces

# In the folder of made-up files: what covers an entry that has none.
EMPTY_FILE, EMPTY_FOLDER = ".file", ".folder"
_UUID = "sys/kernel/random/uuid"
# These tell only of the reader's network namespace. Others count for the whole machine.
_OWN_NETWORK = ("tcp", "tcp6", "udp", "udp6", "unix", "dev", "route", "ipv6_route", "if_inet6")


def close_network_counters() -> None:
    """For the root of a new network namespace, who owns its files in /proc/PID/net.

    Each process has that folder, so no mount could cover it. The modes belong to the namespace.
    """
    try:
        folder = os.open("/proc/self/net", os.O_RDONLY)
    except FileNotFoundError:  # A kernel without networking.
        return
    try:
        for name in os.listdir(folder):
            if name not in _OWN_NETWORK:
                os.chmod(name, 0, dir_fd=folder)
    finally:
        os.close(folder)


def cover(made_up: str) -> None:
    """`made_up` is a read-only folder. /proc becomes read-only too, so the modes above stay."""
    namespaces.seal("/proc")
    namespaces.cover(f"{made_up}/{_UUID}", f"/proc/{_UUID}")
    ours = os.listdir(made_up)
    for entry in list(os.scandir("/proc")):
        if not (entry.name.isdigit() or entry.is_symlink()):  # The links lead into /proc/self.
            empty = EMPTY_FOLDER if entry.is_dir() else EMPTY_FILE
            namespaces.cover(entry.path, f"{made_up}/{entry.name if entry.name in ours else empty}")
