"""Fills the gaps that WASI leaves in `os`, `time` and `hashlib`."""

import errno
import functools
import hashlib
import os
import posix
import random
import time

from _fumehood import api

HOME = "/tmp"

_started = 0
_makedirs, _expanduser = os.makedirs, os.path.expanduser


def install() -> None:
    os._exit = posix._exit = api.exit_now
    os.makedirs, os.path.expanduser, os.times = makedirs, expanduser, times
    os.get_terminal_size = get_terminal_size
    time.process_time = time.thread_time = process_time
    time.process_time_ns = time.thread_time_ns = process_time_ns
    hashlib.pbkdf2_hmac = pbkdf2_hmac


def start() -> None:
    """Do what differs from one sandbox to the next."""
    global _started
    _started = time.monotonic_ns()
    random.seed()
    os.chdir(HOME)


def process_time_ns() -> int:
    """The time since the sandbox started. WASI has no clock of processor time."""
    return time.monotonic_ns() - _started


def process_time() -> float:
    return process_time_ns() / 1e9


def get_terminal_size(fd: int = 1, /) -> os.terminal_size:
    raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))


def times() -> os.times_result:
    return os.times_result((process_time(), 0.0, 0.0, 0.0, time.monotonic()))


@functools.wraps(_makedirs)
def makedirs(name, mode=0o777, exist_ok=False):
    # The folders above /tmp and the mounts do not exist, and cannot be made.
    if os.path.isdir(name):
        return None if exist_ok else os.mkdir(name, mode)
    return _makedirs(name, mode, exist_ok)


@functools.wraps(_expanduser)
def expanduser(path):
    # With no HOME, the original would look in the user database.
    path = _expanduser(path)
    if os.fsdecode(path).partition("/")[0] != "~":
        return path
    return (HOME if isinstance(path, str) else HOME.encode()) + path[1:]


def pbkdf2_hmac(hash_name, password, salt, iterations, dklen=None):
    """PBKDF2 of RFC 8018, which native Python takes from OpenSSL."""
    import hmac

    size = hashlib.new(hash_name).digest_size
    dklen = size if dklen is None else dklen
    if iterations < 1:
        raise ValueError("iteration value must be greater than 0.")
    if dklen < 1:
        raise ValueError("key length must be greater than 0.")
    password, key = bytes(memoryview(password)), b""
    while len(key) < dklen:
        link, block = bytes(memoryview(salt)) + (len(key) // size + 1).to_bytes(4), 0
        for _ in range(iterations):
            link = hmac.digest(password, link, hash_name)
            block ^= int.from_bytes(link)
        key += block.to_bytes(size)
    return key[:dklen]
