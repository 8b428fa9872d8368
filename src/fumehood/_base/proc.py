"""The kernel's small text files, in /proc and in cgroups, and this process's descriptors."""

import os


def read(path: str) -> str:
    """The file's text, which is empty if it cannot be read: a process may end at any moment."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


def lines(text: str) -> list[str]:
    """Not `splitlines`: the name of a mount or a cgroup may hold any other line break."""
    return [line for line in text.split("\n") if line]


def numbers(path: str) -> dict[str, int]:
    """The lines of the form `name: 12 kB` or `name 12`, as in `status` or `memory.events`."""
    return parse_numbers(read(path))


def parse_numbers(text: str) -> dict[str, int]:
    rows = (line.replace(":", " ").split() for line in text.split("\n"))
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def stat(folder: str) -> list[str]:
    """The fields of a process's or a thread's `stat`, from its state on. Empty if it has ended."""
    return parse_stat(read(f"{folder}/stat"))


def parse_stat(text: str) -> list[str]:
    """The name comes before those fields, in brackets. A guest chooses it, and may add its own."""
    return text.rpartition(")")[2].split()


def state(pid: int | str) -> str:
    """One letter, such as `T` for a process that is stopped, or `Z` or `X` for a dead one."""
    return next(iter(stat(f"/proc/{pid}")), "X")


def allow_many_descriptors() -> None:
    """Raise the soft limit on open files, for a process that looks after many workers."""
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    most = 1 << 20 if hard == resource.RLIM_INFINITY else min(hard, 1 << 20)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def fill_standard_streams() -> None:
    """Open /dev/null as each of the descriptors 0 to 2 that is closed.

    Otherwise our next socket would take that number, and get what the program writes there.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
