"""The hostile user of daemon_load.py, in a process of its own so as not to slow the other clients.

It reads its target from standard input, and abuses its share until that input ends. Then it prints
how many answers of each kind it checked, and the wrong ones.
"""

import http.client
import itertools
import json
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing

SPIN = "while True: pass"
HOARD = "hoard = []\nwhile True: hoard.append(bytearray(1 << 20))"
FLOOD = "while True: print('\\0' * 65535)"  # As JSON it is six times as large.
_KEPT = 4096
_HELD_SECONDS = 3


class Full(Exception):
    """A 429, which is a right answer to anything that this user does."""


class Hostile:
    def __init__(self, port: int, token: str, theirs: list[str]) -> None:
        """`theirs` are the real paths of the others' sessions and snapshots: a perfect guess."""
        self._port, self._token, self._theirs = port, token, theirs
        self.checked: Counter[str] = Counter()
        self.wrong: list[str] = []
        self.slowest_upload = 0.0
        keys = ",".join(f'"{n:x}":0' for n in range(1 << 20))
        self._bodies = [
            (f"{{{keys}}}".encode(), 413, b"too_large"),
            (_run("len(x)", inputs={"x": "x" * 15_000_000}), 200, b'"value": 15000000'),
            (b'{"code":"1","argv":[' + b"[]," * 5_000_000 + b"[]]}", 413, b"too_large"),
            (_run("len(x)", inputs={"x": [[]] * 1_000_000}), 200, b'"value": 1000000'),
            (_run("len(x)", inputs={"x": [0.1] * 500_000}), 200, b'"value": 500000'),
            (b"[" * 100_000, 422, b"nested too deeply"),
            (_run("1", **{f"k{n}": 0 for n in range(999)}), 422, b"unknown key"),
        ]

    def spinners(self, turn: int) -> None:
        self._expect("POST", "/v1/run", _run(SPIN, timeout=1), 200, b'"status": "timeout"')

    def memory(self, turn: int) -> None:
        self._expect("POST", "/v1/run", _run(HOARD), 200, b'"status": "memory"')

    def floods(self, turn: int) -> None:
        """These are read to their end, so they are smaller than the slow readers' 16 MiB."""
        body = _run(FLOOD, stream=turn % 2 == 1, policy={"output": "2M"})
        self._expect("POST", "/v1/run", body, 200, b'"stopped_by": "output"')

    def many_runs(self, turn: int) -> None:
        self._expect("POST", "/v1/run", _run(f"{turn} + 1"), 200, b'"value": %d,' % (turn + 1))

    def big_bodies(self, turn: int) -> None:
        start = time.monotonic()
        try:
            self._expect("POST", "/v1/run", *self._bodies[turn % len(self._bodies)])
        finally:
            self.slowest_upload = max(self.slowest_upload, time.monotonic() - start)

    def others_ids(self, turn: int) -> None:
        """Each request is for a route that exists, so only its owner keeps it from succeeding."""
        path = self._theirs[turn // 6 % len(self._theirs)]
        name = path.rpartition("/")[2]
        requests = [("GET", path, b""), ("DELETE", path, b"")]
        if path.startswith("/v1/snapshots/"):
            requests.append(("POST", "/v1/run", _run("mine", start=name)))
        else:
            requests += [
                ("POST", f"{path}/run", _run("mine = 'crossed'")),
                ("POST", f"{path}/cancel", b""),
                ("GET", f"{path}/files", b""),
                ("POST", f"{path}/fork", b""),
            ]
        method, target, body = requests[turn % len(requests)]
        self._expect(method, target, body, 404, b"not_found")

    def sessions(self, turn: int) -> None:
        self._expect("POST", "/v1/sessions", b"{}", 201, b'"alive": true')

    def slow_readers(self, turn: int) -> None:
        with closing(self._connect()) as connection:
            self._send(connection, "POST", "/v1/run", _run(FLOOD, stream=turn % 2 == 1))
            _check_status(connection.getresponse().status, 200, b"")
            time.sleep(_HELD_SECONDS)

    def idle_connections(self, turn: int) -> None:
        """Silent ones, ones with half a head, and ones with the first byte of a body."""
        head = (
            f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self._token}\r\n"
        )
        beginnings = itertools.cycle(["", head, f"{head}Content-Length: 1000\r\n\r\n{{"])
        with ExitStack() as held:
            for beginning in itertools.islice(beginnings, 300):
                connection = socket.create_connection(("127.0.0.1", self._port))
                held.enter_context(connection).sendall(beginning.encode())
                time.sleep(0.002)
            self._expect("GET", "/v1/policy", b"", 200, b"capacity")
            time.sleep(_HELD_SECONDS)

    def keep_on(self, attack: Callable[[int], None], first: int) -> None:
        for turn in itertools.count(first):
            try:
                attack(turn)
                self.checked[attack.__name__] += 1
            except Full:
                self.checked["refused as full"] += 1
            except Exception as error:
                self.wrong.append(f"{attack.__name__}: {error!r:.300}")
                return

    def _connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self._port)

    def _send(self, to: http.client.HTTPConnection, method: str, path: str, body: bytes) -> None:
        to.request(method, path, body, {"Authorization": f"Bearer {self._token}"})

    def _expect(self, method: str, path: str, body: bytes, status: int, words: bytes) -> None:
        with closing(self._connect()) as connection:
            self._send(connection, method, path, body)
            response = connection.getresponse()
            start, end = response.read(_KEPT), b""
            while piece := response.read(1 << 16):
                end = (end + piece)[-_KEPT:]
        _check_status(response.status, status, start)
        if b'{"type": "full"' in end:
            raise Full
        if words not in start + end:
            raise ValueError(f"no {words!r} in {start[:100]!r} ... {end[-100:]!r}")


def _run(code: str, **fields: object) -> bytes:
    return json.dumps({"code": code, **fields}).encode()


def _check_status(status: int, expected: int, answer: bytes) -> None:
    if status == 429:
        raise Full
    if status != expected:
        raise ValueError(f"status {status} for {expected}: {answer[:200]!r}")


# By attack: how many clients keep it up.
CLIENTS = {
    "spinners": 6,
    "memory": 1,
    "floods": 2,
    "many_runs": 2,
    "big_bodies": 2,
    "others_ids": 1,
    "sessions": 1,
    "slow_readers": 2,
    "idle_connections": 1,
}


def main() -> None:
    target = json.loads(sys.stdin.readline())
    hostile = Hostile(target["port"], target["token"], target["theirs"])
    print("ready", flush=True)
    sys.stdin.readline()
    for name in target["attacks"]:
        for number in range(CLIENTS[name]):
            arguments = (getattr(hostile, name), 3 * number)
            threading.Thread(target=hostile.keep_on, args=arguments, daemon=True).start()
    sys.stdin.read()
    report = {"checked": dict(hostile.checked), "wrong": hostile.wrong}
    print(json.dumps(report | {"slowest_upload": hostile.slowest_upload}), flush=True)
    os._exit(0)  # Hangs up on all that is under way.


if __name__ == "__main__":
    main()
