"""Stands for `msb machine`: takes the SDK's launch, and speaks the guest agent's protocol.

There is no VM, and the image is not used. A frame is its length, an id, flags and a CBOR message.
"""

import argparse
import json
import os
import socket
import sqlite3
import struct
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

_GENERATION = 7
_TERMINAL = 1


def main():
    if sys.argv[1] != "machine":
        print("msb stand-in")
        return
    # Late, since the answer above is asked for often.
    from tests.backends.hosted.machine import Machine

    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--name")
    for flag in ("--sandbox-id", "--memory-mib", "--config-fd", "--parent-watch-fd"):
        parser.add_argument(flag, type=int)
    flags = parser.parse_known_args()[0]
    with open(flags.config_fd) as file:
        config = json.load(file)
    home = Path(os.environ["MSB_HOME"])
    with open(home / "launched.jsonl", "a") as log:
        print(json.dumps(config | vars(flags) | {"pid": os.getpid()}), file=log)
    fault = (home / "fault").read_text() if (home / "fault").exists() else None
    print(json.dumps({"pid": os.getpid(), "startup_events": False}), flush=True)
    if fault == "no-boot":
        sys.exit(1)
    # The SDK finds the process to kill by this record.
    with sqlite3.connect(config["db_path"], timeout=60) as database:
        database.execute(
            "INSERT INTO run (sandbox_id, pid, status, started_at) VALUES (?, ?, 'Running', ?)",
            (flags.sandbox_id, os.getpid(), datetime.now(UTC).replace(tzinfo=None).isoformat(" ")),
        )
    policy = config["network"]["config"]["policy"]
    machine = Machine(
        offline=not policy["rules"],
        memory_mib=flags.memory_mib,
        mounts=[_mount(text) for text in config["mounts"]],
    )
    threading.Thread(target=_die_with_parent, args=[flags.parent_watch_fd], daemon=True).start()
    path = Path(config["agent_sock"])
    path.parent.mkdir(parents=True, exist_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        while True:
            agent = Agent(server.accept()[0], machine, fault)
            threading.Thread(target=agent.serve, daemon=True).start()


def _mount(text):
    _tag, host, *options = text.split(":")
    return host, host, "ro" not in ",".join(options).split(",")


def _die_with_parent(descriptor):
    os.read(descriptor, 1)
    os._exit(0)


class Agent:
    def __init__(self, connection, machine, fault):
        self._connection = connection
        self._machine = machine
        self._fault = fault
        self._sending = threading.Lock()

    def serve(self):
        import cbor2

        self._connection.sendall(struct.pack(">II", 1, 1 << 20))  # The ids that it may use.
        self._send(0, "core.ready", boot_time_ns=0, init_time_ns=0, ready_time_ns=0)
        processes = {}
        with self._connection.makefile("rb") as incoming:
            while header := incoming.read(9):
                size, number, _ = struct.unpack(">IIB", header)
                message = cbor2.loads(incoming.read(size - 5))
                if message["t"] == "core.exec.request":
                    asked = cbor2.loads(message["p"])
                    limits = [
                        f"--{x['resource']}={x['soft']}:{x['hard']}" for x in asked["rlimits"]
                    ]
                    process = self._machine.start([asked["cmd"], *asked["args"]], limits=limits)
                    processes[number] = process
                    threading.Thread(target=self._relay, args=[number, process]).start()
                elif message["t"] == "core.exec.signal":
                    processes[number].kill()
                elif message["t"] == "core.shutdown":
                    os._exit(0)

    def _relay(self, number, process):
        self._send(number, "core.exec.started", pid=process.pid)
        for stream, piece in process.output():
            self._send(number, f"core.exec.{stream}", data=piece)
            if self._fault == "drop":
                os._exit(1)
        self._send(number, "core.exec.exited", _TERMINAL, code=max(process.status, -1))

    def _send(self, number, kind, flags=0, **payload):
        import cbor2

        body = cbor2.dumps({"v": _GENERATION, "t": kind, "p": cbor2.dumps(payload)})
        with self._sending:
            self._connection.sendall(struct.pack(">IIB", len(body) + 5, number, flags) + body)


if __name__ == "__main__":
    main()
