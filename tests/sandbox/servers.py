"""A web server on loopback that notes each request."""

import contextlib
import http.server
import socketserver
import threading
from types import SimpleNamespace


class _Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        body = b"".join(self.pieces())
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.seen.append(seen)
        self.body, routes = body, self.server.routes
        routes.get(self.path, routes.get("*", lambda request: request.reply(b"hello")))(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_TRACE = do_CONNECT = serve

    def pieces(self):
        """The request's body. `server.arrived` counts its bytes as they come."""
        chunked = self.headers["Transfer-Encoding"] == "chunked"
        left = 0 if chunked else int(self.headers.get("Content-Length", 0))
        while left or (chunked and (left := int(self.rfile.readline(), 16))):
            if not (piece := self.rfile.read1(left)):
                raise ConnectionError("the body was cut short")
            left, self.server.arrived = left - len(piece), self.server.arrived + len(piece)
            yield piece
            if chunked and not left:
                self.rfile.readline()
        if chunked:
            self.rfile.readline()

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


# Not HTTPServer, which asks a resolver for its own name.
class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def redirect(self, path, location):
        self.routes[path] = lambda request: request.reply(status=302, Location=location)

    def handle_error(self, *arguments):
        pass  # The tests hang up on it.


@contextlib.contextmanager
def web_server(address="127.0.0.1", tls=None):
    """`routes` maps a path to a function of the request. Others go to "*", or get "hello"."""
    with _Server((address, 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.routes, server.arrived = [], {}, 0
        server.port = server.server_address[1]
        server.host = f"{address}:{server.port}"
        server.url = f"{'https' if tls else 'http'}://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
