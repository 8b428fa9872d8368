"""The files of /etc and /proc that programs expect, with values that describe only the sandbox."""

from __future__ import annotations

import os
import time

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.protocol import GUEST_ID, MADE_UP_PROC, OWN_FOLDER, PROXY_PORT

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy

LINKS = {
    "/etc/os-release": "../usr/lib/os-release",
    "/etc/localtime": "/usr/share/zoneinfo/UTC",
    "/etc/mtab": "/proc/self/mounts",
}
_MAVEN_PROXY = (
    f"<proxy><id>%s</id><protocol>%s</protocol><host>127.0.0.1</host><port>{PROXY_PORT}</port>"
    "</proxy>"
)
_SETTINGS = {
    "passwd": (
        f"sandbox:x:{GUEST_ID}:{GUEST_ID}::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    ),
    "group": f"sandbox:x:{GUEST_ID}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "hostname": "sandbox\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "shells": "/bin/sh\n/bin/bash\n",
    "timezone": "Etc/UTC\n",
    # git commits nothing without an author. A repository's own settings come first.
    "gitconfig": "[user]\n\tname = Sandbox\n\temail = sandbox@localhost\n",
    # The system is read-only, so pip cannot break it, and installs below HOME instead.
    "pip.conf": "[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\n",
    # Maven ignores HTTP_PROXY. The host's own file is where its passwords are kept.
    "maven/settings.xml": "<settings><proxies>{}</proxies></settings>\n".format(
        "".join(_MAVEN_PROXY % (each, each) for each in ("http", "https"))
    ),
}
# The first `pip` on the host's PATH may belong to another Python than the guest's.
_PIP = '#!/bin/sh\nexec python3 -m pip "$@"\n'
_IDLE_MEMORY = ("Buffers", "Cached", "SwapCached", "Active", "Inactive", "SwapTotal", "SwapFree")
_IDLE_MEMORY_TOO = ("Dirty", "Shmem", "Slab", "SReclaimable", "CommitLimit", "Committed_AS")
# `ps` must never find a process that began after the present, which is rewritten only at each look.
_UPTIME_AHEAD = 0.5


def files(policy: Policy) -> dict[str, str]:
    """By path in the sandbox. One that starts with `#!` is a program."""
    found = {f"/etc/{name}": text for name, text in _SETTINGS.items()}
    found |= {f"{OWN_FOLDER}/bin/{name}": _PIP for name in ("pip", "pip3")}
    proc = _steady_proc(processors(policy)) | changing_proc(policy.memory, used=0)
    return found | {f"{MADE_UP_PROC}/{name}": text for name, text in proc.items()}


def processors(policy: Policy) -> int:
    """How many the guest is told of. It can count the host's by `sched_getaffinity` in any case."""
    ours = len(os.sched_getaffinity(0))
    return min(ours, int(-(-policy.cpus // 1))) if policy.cpus else ours


def changing_proc(memory: int, *, used: int) -> dict[str, str]:
    """Each text keeps its length, so that it can be overwritten while the guest reads it."""
    free = max(memory - used, 0)
    amounts = {"MemTotal": memory, "MemFree": free, "MemAvailable": free}
    amounts |= dict.fromkeys(_IDLE_MEMORY + _IDLE_MEMORY_TOO, 0)
    # By the clock that stamps each process's start, which the guest can read for itself.
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME) + _UPTIME_AHEAD
    return {
        "meminfo": "".join(f"{key + ':':<14}{n >> 10:>10} kB\n" for key, n in amounts.items()),
        "uptime": f"{uptime:.2f} 0.00".ljust(20) + "\n",
    }


def _steady_proc(count: int) -> dict[str, str]:
    booted = int(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))
    release = ".".join(os.uname().release.split(".")[:2]) + ".0-sandbox"  # `uname` tells more.
    times = " 0 0 0 1 0 0 0 0 0 0\n"
    return {
        "cpuinfo": "".join(
            f"processor\t: {n}\nmodel name\t: Sandbox processor\ncpu MHz\t\t: 1000.000\n"
            f"physical id\t: 0\ncore id\t\t: {n}\ncpu cores\t: {count}\nflags\t\t: \n\n"
            for n in range(count)
        ),
        "stat": "".join(f"cpu{name}{times}" for name in (" ", *range(count)))
        + f"intr 0\nctxt 0\nbtime {booted}\nprocesses 1\nprocs_running 1\nprocs_blocked 0\n"
        + "softirq 0\n",
        "loadavg": "0.00 0.00 0.00 1/1 1\n",
        "version": f"Linux version {release}\n",
        "vmstat": "pgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n",
        "filesystems": "nodev\tproc\nnodev\ttmpfs\nnodev\tdevpts\n",
        "sys/kernel/hostname": "sandbox\n",
        "sys/kernel/ostype": "Linux\n",
        "sys/kernel/osrelease": f"{release}\n",
        "sys/kernel/pid_max": "4194304\n",
        "sys/kernel/random/uuid": "",  # The kernel's own is put here: it is new at each read.
    }
