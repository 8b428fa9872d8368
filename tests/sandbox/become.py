"""Runs a command as another user, or on a kernel that seems to lack something.

    python become.py UID WITHOUT,... NEEDED_FOLDER:... COMMAND...

All that it changes lies in a mount namespace or a seccomp filter of its own.
"""

import ctypes
import errno
import os
import stat
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)

NEW_MOUNTS, NEW_USER = 0x20000, 0x10000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
UNSHARE, CLONE, PRCTL, SECCOMP, CHROOT = {
    "x86_64": (272, 56, 157, 317, 161),
    "aarch64": (97, 220, 167, 277, 51),
}[os.uname().machine]
FSOPEN, CLONE3, LANDLOCK_CREATE_RULESET = 430, 435, 444
SET_SECCOMP, SET_NO_NEW_PRIVS = 22, 38
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALWAYS = (0x35, 0)

# Each refusal is a call, a test of its first argument, and the error.
REFUSALS = {
    # As in Docker.
    "namespaces": [
        (UNSHARE, (IF_ANY_BIT, NEW_USER), errno.EPERM),
        (CLONE, (IF_ANY_BIT, NEW_USER), errno.EPERM),
        (CLONE3, ALWAYS, errno.ENOSYS),
    ],
    # As on Ubuntu 24.04, where a user namespace can be made but brings no rights.
    "mounting": [(FSOPEN, ALWAYS, errno.EPERM)],
    "chroot": [(CHROOT, ALWAYS, errno.EPERM)],  # As in podman with no capability.
    "seccomp": [(PRCTL, (IF_EQUAL, SET_SECCOMP), errno.EINVAL), (SECCOMP, ALWAYS, errno.ENOSYS)],
    "landlock": [(LANDLOCK_CREATE_RULESET, ALWAYS, errno.ENOSYS)],
}


def call(name, *arguments):
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if getattr(libc, name)(*words) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)


def closed_ancestor(path):
    """The outermost folder above `path` that other users cannot pass through."""
    found = None
    while path != "/":
        path = os.path.dirname(path)
        if not os.stat(path).st_mode & stat.S_IXOTH:
            found = path
    return found


def open_the_way(folders):
    """Cover each closed folder, such as /root, with one that holds only what is needed of it."""
    hidden = {path: above for path in sorted(folders) if (above := closed_ancestor(path))}
    if not hidden:
        return
    call("unshare", NEW_MOUNTS)
    call("mount", None, b"/", None, RECURSIVE | PRIVATE, None)
    sources = {path: os.open(path, os.O_PATH) for path in hidden}
    for above in set(hidden.values()):
        call("mount", b"tmpfs", os.fsencode(above), b"tmpfs", 0, b"mode=755")
    for path, source in sources.items():
        os.makedirs(path, exist_ok=True)
        call("mount", b"/proc/self/fd/%d" % source, os.fsencode(path), None, BIND | RECURSIVE, None)


def refuse(refusals):
    steps = []
    for number, (test, operand), error in refusals:
        steps += [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 3, number), (LOAD, 0, 0, 16)]
        steps += [(test, 0, 1, operand), (RETURN, 0, 0, 0x50000 | error)]
    steps.append((RETURN, 0, 0, 0x7FFF0000))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def main(uid, without, needed, *command):
    os.umask(0o022)
    if int(uid) != os.geteuid():
        open_the_way(needed.split(":"))
        os.setgroups([])
        os.setgid(int(uid))
        os.setuid(int(uid))
    if without:
        refuse([each for name in without.split(",") for each in REFUSALS[name]])
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
