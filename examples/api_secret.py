"""Let a guest call an API with a key that it never holds. The API is a stand-in on loopback."""

import http.server
import secrets
import socketserver
import threading

from fumehood import Policy, run

KEY = secrets.token_hex(16)

CODE = """
import os, urllib.request

print("the guest holds:", os.environ["API_KEY"])
headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}
for path in ("/v1/forecast", "/admin"):
    try:
        response = urllib.request.urlopen(urllib.request.Request(api + path, headers=headers))
        print(f"{path}:", response.read().decode())
    except OSError as error:
        print(f"{path}:", error)
"""


class Weather(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        known = self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(b"sunny" if known else b"")


with socketserver.TCPServer(("127.0.0.1", 0), Weather) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_address[1]}"
    policy = Policy(
        allow_hosts=[{"host": host, "methods": ["GET"], "paths": ["/v1/*"]}],
        secrets={"API_KEY": {"hosts": [host], "header": "Authorization", "value": KEY}},
    )
    print(run(CODE, policy, inputs={"api": f"http://{host}"}).stdout, end="")
    server.shutdown()
