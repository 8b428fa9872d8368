"""Runs a command under the restrictions of a systemd unit, without systemd. For root.

usage: under_unit.py UNIT WRITABLE_FOLDER COMMAND...

Files that the command needs may lie in /home or /tmp here, so ProtectHome and PrivateTmp are left.
"""

import ctypes
import errno
import os
import socket
import subprocess
import sys
from collections import defaultdict

import pyseccomp

NOBODY = 65534
_CLONE_NEWNS, _PR_CAPBSET_DROP = 0x20000, 24


def settings_of(path):
    """By key, its words on all of its lines."""
    settings = defaultdict(list)
    with open(path) as unit:
        for key, equals, value in (line.partition("=") for line in unit if line[0] != "#"):
            if equals:
                settings[key] += value.split()
    return settings


def calls_in(names):
    for name in names:
        if name.startswith("@"):
            lines = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
            words = (line.strip() for line in lines.splitlines()[1:])
            yield from calls_in(word for word in words if word and word[0] != "#")
        else:
            yield name


def filters_for(settings):
    calls = pyseccomp.SyscallFilter(
        pyseccomp.ERRNO(getattr(errno, *settings["SystemCallErrorNumber"]))
    )
    for name in set(calls_in(["@default", *settings["SystemCallFilter"]])):
        if (number := pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)) >= 0:
            calls.add_rule(pyseccomp.ALLOW, number)
    families = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    allowed = {getattr(socket, name) for name in settings["RestrictAddressFamilies"]}
    for family in set(range(64)) - allowed:
        refusal = pyseccomp.ERRNO(errno.EAFNOSUPPORT)
        families.add_rule(refusal, "socket", pyseccomp.Arg(0, pyseccomp.EQ, family))
    return families, calls


def main(unit, writable, *command):
    settings, libc = settings_of(unit), ctypes.CDLL(None)
    filters = filters_for(settings)
    assert libc.unshare(_CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", writable, writable], check=True)
    subprocess.run(["mount", "-o", "remount,bind,ro", "/"], check=True)  # In this namespace only.
    for capability in range(64):
        libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    os.umask(int(*settings["UMask"], 8))
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    for each in filters:
        each.load()  # It sets NoNewPrivileges too.
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
