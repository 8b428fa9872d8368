"""bubblewrap: namespaces and mounts, with no limits or system call filter of its own."""

import os
import shutil
import sys

from fumehood.backends.interface import Backend, Engine, Program, Spec
from fumehood.backends.process import ProcessSandbox, host_python, version_of
from fumehood.backends.tools import attempt

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")


class Bubblewrap(Backend):
    """bubblewrap has no defaults, so `default` is the usual recipe: unshare all, show /usr."""

    name = "bubblewrap"
    summary = "namespaces around a process"
    profiles = ("default", "hardened")
    supports = frozenset({"disk", "mounts"})

    def missing(self) -> str | None:
        if not shutil.which("bwrap"):
            return "bwrap is not installed. Install the package bubblewrap."
        trial = attempt(
            "bwrap", "--unshare-all", *_system_view(), "--proc", "/proc", host_python(), "-V"
        )
        if trial.returncode:
            return f"bwrap cannot start here ({trial.stderr.strip()}). It needs user namespaces."
        return None

    def engine(self) -> Engine:
        return Engine("bubblewrap", version_of("bwrap", "--version"))

    def create(self, spec: Spec) -> ProcessSandbox:
        return BubblewrapSandbox(spec)


class BubblewrapSandbox(ProcessSandbox):
    def command_line(self, program: Program) -> list[str]:
        argv = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
        argv += ["--proc", "/proc", "--dev", "/dev"]
        if self.spec.limits.disk is not None:
            argv += ["--size", str(self.spec.limits.disk)]
        argv += ["--tmpfs", "/tmp", *_system_view()]
        for mount in self.spec.mounts:
            argv += ["--bind" if mount.writable else "--ro-bind", mount.host, mount.host]
        if self.spec.profile == "hardened":
            # Without --as-pid-1, bwrap's own first process shows the whole environment in /proc.
            argv += ["--clearenv", "--as-pid-1", "--cap-drop", "ALL"]
            # Run by root, the guest could otherwise write the kernel's settings in /proc/sys.
            argv += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]
        return [*argv, "--chdir", "/tmp", *program.argv(host_python())]


def _system_view() -> list[str]:
    """The flags that show the system's programs and our Python, read-only."""
    flags = []
    for folder in _SYSTEM_FOLDERS:
        if os.path.islink(folder):
            flags += ["--symlink", os.readlink(folder), folder]
        elif os.path.isdir(folder):
            flags += ["--ro-bind", folder, folder]
    prefix = os.path.realpath(sys.base_prefix)
    if os.path.commonpath([prefix, "/usr"]) != "/usr":
        flags += ["--ro-bind", prefix, prefix]
    return flags
