"""E2B's REST API, and the Connect protocol of envd, the daemon inside its sandboxes."""

import base64
import json
import secrets
import signal
import struct
from urllib.parse import parse_qsl

from tests.backends.hosted.service import KEY, HttpService

_SANDBOX = {"templateID": "base", "clientID": "stand-in", "envdVersion": "0.12.0"}
_LISTED = _SANDBOX | {
    "startedAt": "2026-01-01T00:00:00Z",
    "endAt": "2026-01-01T00:15:00Z",
    "cpuCount": 1,
    "memoryMB": 512,
    "diskSizeMB": 1024,
    "state": "running",
    "pausedRetentionSeconds": None,
    "expiresAt": None,
}


class E2BService(HttpService):
    def __init__(self, folder):
        super().__init__(folder)
        self.environment = {
            "E2B_API_KEY": KEY,
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
        }
        self.template_memory = None  # Set for a template of a fixed size.
        self.ignores_filter = False
        self._metadata = {}

    def serve(self, request):
        key = request.headers["X-API-Key"]
        match request.route:
            case ["GET", "health"]:
                request.reply(204 if request.headers["E2b-Sandbox-Id"] in self.machines else 502)
            case ["POST", "process.Process", "Start"]:
                self._start(request)
            case _ if key != self.key:
                _refuse(request, 401, f"Invalid API key {key}")
            case ["POST", "v2", "sandboxes"]:
                self._create(request, json.loads(request.body))
            case ["GET", "v2", "sandboxes"]:
                wanted = {} if self.ignores_filter else dict(parse_qsl(request.query["metadata"]))
                listed = [
                    _LISTED | {"sandboxID": name, "metadata": self._metadata[name]}
                    for name in list(self.machines)
                    if wanted.items() <= self._metadata[name].items()
                ]
                self.catch_up()
                request.reply(200, listed)
            case ["DELETE", "sandboxes", name]:
                fault = self.fault("delete")
                if fault == "limit":
                    return _refuse(request, 429, "Too many requests")
                found = self.remove(name)
                if fault == "drop":
                    request.cut()
                request.reply(204) if found else _refuse(request, 404, "Sandbox not found")
            case _:
                _refuse(request, 404, "No such route")
        return None

    def _create(self, request, body):
        fault, memory = self.fault("create"), body.get("memoryMB")
        if fault == "limit":
            return _refuse(request, 429, "Too many requests")
        if memory and self.template_memory not in (None, memory):
            return _refuse(request, 400, "The template has a fixed size")
        name = secrets.token_hex(10)
        self._metadata[name] = body["metadata"]
        offline = body.get("allow_internet_access") is False
        self.add(name, body, fault, offline=offline, memory_mib=memory)
        if fault in ("drop", "late"):
            request.cut()
        return request.reply(201, _SANDBOX | {"sandboxID": name, "envdAccessToken": f"for-{name}"})

    def _start(self, request):
        name, fault = request.headers["E2b-Sandbox-Id"], self.fault("run")
        if name not in self.machines:
            return _refuse(request, 502, "The sandbox was not found")
        if request.headers["X-Access-Token"] != f"for-{name}":
            return _refuse(request, 401, "Invalid access token")
        if fault == "limit":
            return _refuse(request, 429, "Too many requests")
        asked = json.loads(request.body[5:])["process"]
        # As in envd, the deadline of the request is also that of the process.
        timeout = int(request.headers.get("Connect-Timeout-Ms", 0)) / 1000
        process = self.machines[name].start([asked["cmd"], *asked["args"]], timeout=timeout)
        return request.stream("application/connect+json", _events(request, process, fault))


def _events(request, process, fault):
    yield _envelope({"event": {"start": {"pid": process.pid}}})
    for stream, piece in process.output(kill_at_deadline=fault != "linger"):
        yield _envelope({"event": {"data": {stream: base64.b64encode(piece).decode()}}})
        if fault == "drop":
            request.cut()
    if process.timed_out:
        yield _envelope({"error": {"code": "deadline_exceeded", "message": "deadline"}}, last=True)
        return
    end = {"exitCode": process.status, "exited": True, "status": f"exit status {process.status}"}
    if process.status < 0:
        said = f"signal: {signal.strsignal(-process.status).lower()}"
        end = {"exitCode": -1, "status": said, "error": said}
    yield _envelope({"event": {"end": end}})
    yield _envelope({}, last=True)


def _envelope(message, last=False):
    body = json.dumps(message).encode()
    return struct.pack(">BI", 2 if last else 0, len(body)) + body


def _refuse(request, status, message):
    request.reply(status, {"code": status, "message": message}, {"Retry-After": 0})
