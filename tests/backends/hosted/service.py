"""What the stand-ins for services share: their sandboxes, their faults, and plain HTTP."""

import collections
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.backends.hosted.machine import Machine

KEY = "not-a-real-key"


class Service:
    """`faults["create"]`, `["run"]` and `["delete"]` hold what goes wrong, one for each request.

    "limit" refuses it as over a rate limit. "drop" serves it and cuts the connection. "late" cuts
    the connection of a create, and serves it after the client's next request. "hold" serves a
    create and replies once `release` is set. "linger" lets a guest outlive its deadline.
    """

    def __init__(self):
        self.key = KEY
        self.machines = {}
        self.created = []  # What each request that made a sandbox asked for.
        self.faults = collections.defaultdict(list)
        self.holding = threading.Event()
        self.release = threading.Event()
        self.late = []

    def connect(self):
        """Called once `environment` is in force."""

    def fault(self, operation):
        return self.faults[operation].pop(0) if self.faults[operation] else None

    def add(self, name, request, fault, **settings):
        def make():
            self.machines[name] = Machine(**settings)
            self.created.append(request)

        if fault == "late":
            self.late.append(make)
            return
        make()
        if fault == "hold":
            self.holding.set()
            self.release.wait(60)

    def catch_up(self):
        while self.late:
            self.late.pop()()

    def remove(self, name):
        machine = self.machines.pop(name, None)
        if machine:
            machine.destroy()
        return machine is not None

    def stop(self):
        self.release.set()
        for name in list(self.machines):
            self.remove(name)


class HttpService(Service):
    """A subclass has `serve(request)`."""

    def __init__(self, folder):
        super().__init__()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Request)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        super().stop()


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        self.route = [self.command, *url.path.strip("/").split("/")]
        self.query = {key: values[0] for key, values in parse_qs(url.query).items()}
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            self.body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        try:
            self.server.service.serve(self)
        except ConnectionError:
            self.close_connection = True

    do_POST = do_DELETE = do_GET

    def reply(self, status, value=None, headers=()):
        body = b"" if value is None else json.dumps(value).encode()
        self._head(status, "application/json", {"Content-Length": len(body), **dict(headers)})
        self.wfile.write(body)

    def stream(self, content_type, pieces):
        self._head(200, content_type, {"Transfer-Encoding": "chunked"})
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def cut(self):
        self.connection.shutdown(socket.SHUT_RDWR)
        raise ConnectionAbortedError

    def log_message(self, *_):
        pass

    def _head(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Connection": "close", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
