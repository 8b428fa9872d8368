import re
from contextlib import suppress

import pytest

from tests.server.daemons import refusal


def test_every_route_but_health_needs_the_token(daemon):
    paths = daemon.stranger.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    routes += [("get", "/demo/probes"), ("post", "/demo/run"), ("post", "/mcp"), ("post", "/")]
    assert len(routes) > 12
    for method, path in routes:
        response = daemon.stranger.request(method, re.sub(r"\{\w+\}", "x", path))
        assert refusal(response)[:2] == (401, "token"), path
        assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer x", "Basic {}", "{}", "Bearer {}x", "Bearer é"]
)
def test_a_wrong_token_is_refused(daemon, header):
    headers = {"Authorization": header.format(daemon.token).encode()}
    response = daemon.stranger.post("/v1/run", json={"code": "1"}, headers=headers)
    assert response.status_code == 401
    assert daemon.token not in response.text


@pytest.mark.parametrize("path", ["/", "/health", "/docs", "/openapi.json", "/assets/demo.js"])
def test_the_open_pages_hold_no_token_and_allow_no_outside_asset(daemon, path):
    response = daemon.stranger.get(path)
    assert response.status_code == 200
    assert daemon.token not in response.text
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["/assets/../v1/policy", "/assets/../token.py", "/assets/%00"])
def test_the_assets_lead_nowhere_else(daemon, path):
    with daemon.connect() as connection:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 404")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "sandbox.test", "Origin": "https://sandbox.test"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Host": "localhost@rebound.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
    ],
)
def test_host_and_origin_are_checked_with_or_without_the_token(daemon, headers, status):
    assert daemon.http.post("/v1/run", json={"code": "1"}, headers=headers).status_code == status
    assert daemon.stranger.get("/health", headers=headers).status_code == status


def test_a_large_body_is_refused_before_it_is_sent(daemon):
    with daemon.connect() as connection:
        connection.sendall(
            f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {daemon.token}\r\n"
            f"Content-Length: {1 << 40}\r\n\r\n".encode()
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_large_body_that_hides_its_length_is_refused(daemon):
    status, _, message = refusal(
        daemon.http.post("/v1/run", content=(b" " * 2**20 for _ in range(17)))
    )
    assert status == 413
    assert "16 MiB" in message


def test_endless_headers_lose_their_connection(daemon):
    with daemon.connect() as connection, suppress(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 2**20 + b"\r\n\r\n")
        assert connection.recv(4096) == b""
    assert daemon.stranger.get("/health").status_code == 200
