import gzip
import threading

import pytest

from tests.sandbox.servers import web_server


@pytest.fixture
def server():
    with web_server() as each:
        yield each


@pytest.fixture
def other():
    with web_server() as each:
        yield each


@pytest.fixture
def evaluate(open_box, server, other):
    """Runs code that may reach `url`, and has the address of a second server as `other`."""

    def run(code, **policy):
        box = open_box(**{"allow_hosts": [server.host]} | policy)
        result = box.run(code, inputs={"url": server.url, "other": other.url})
        assert result.stderr == ""
        return result.value

    return run


def test_a_response(evaluate, server):
    server.routes["/?q=%C3%A9"] = lambda request: request.reply(b'{"a": 1}', 404, Tag="x")
    code = """
        const r = await fetch(`${url}/?q=é#part`);
        [r.status, r.statusText, r.ok, r.redirected, r.headers.get("tag"), r.url,
         await r.clone().text(), await r.json()]
    """
    address = f"{server.url}/?q=%C3%A9"
    assert evaluate(code) == [404, "Not Found", False, False, "x", address, '{"a": 1}', {"a": 1}]


def test_bodies_that_come(evaluate, server):
    data = bytes(range(256)) * 4096
    server.routes["/binary"] = lambda request: request.reply(data)
    server.routes["/empty"] = lambda request: request.reply(status=204)
    compressed = {"Content-Encoding": "gzip"}
    server.routes["/zip"] = lambda request: request.reply(gzip.compress(b"small"), **compressed)
    code = """
        const get = (path, options) => fetch(url + path, options);
        const pieces = [];
        for await (const piece of (await get("/")).body) pieces.push(piece);
        [await (await get("/binary")).arrayBuffer(), await (await get("/zip")).text(),
         (await get("/empty")).body, await (await get("/", { method: "HEAD" })).text(),
         Buffer.concat(pieces)]
    """
    assert evaluate(code, value_size="4M") == [data, "small", None, "", b"hello"]


@pytest.mark.parametrize(
    ("body", "sent", "kind"),
    [
        ("'é'", "é".encode(), "text/plain"),
        ("Buffer.from([0, 255])", b"\0\xff", ""),
        ("new URLSearchParams({ a: 'b c' })", b"a=b+c", "application/x-www-form-urlencoded"),
        ("new Blob(['blob'], { type: 'a/b' })", b"blob", "a/b"),
        ("form", b'name="field"\r\n\r\nvalue', "multipart/form-data"),
    ],
)
def test_bodies_that_go(evaluate, server, body, sent, kind):
    evaluate(f"""
        const form = new FormData();
        form.append("field", "value");
        const options = {{ method: "post", headers: {{ Tag: "x" }}, body: {body} }};
        await fetch(url, options);
        await fetch(new Request(url, options));
    """)
    assert len(server.seen) == 2
    for seen in server.seen:
        assert (seen.method, seen.headers["Tag"]) == ("POST", "x") and sent in seen.body
        assert seen.headers.get("Content-Type", "").partition(";")[0] == kind


def test_each_hop_of_a_redirect_is_checked(evaluate, server, other):
    server.redirect("/", other.url)
    message, code = evaluate("fetch(url).catch((error) => [`${error}`, error.cause.code])")
    assert message.startswith("TypeError: fetch failed") and "allow_hosts" in message
    assert (code, len(server.seen), other.seen) == ("EACCES", 1, [])


def test_a_redirect_to_another_origin_drops_credentials_and_the_body(evaluate, server, other):
    server.routes["/"] = lambda request: request.reply(status=307, Location="/next")
    server.redirect("/next", f"{other.url}/end")
    code = """
        const r = await fetch(url, { method: "POST", body: "b", headers: { Authorization: "a" } });
        [r.redirected, r.url]
    """
    assert evaluate(code, allow_hosts=[server.host, other.host]) == [True, f"{other.url}/end"]
    hops = [(r.method, r.body, r.headers["Authorization"]) for r in server.seen + other.seen]
    assert hops == [("POST", b"b", "a"), ("POST", b"b", "a"), ("GET", b"", None)]


def test_redirect_modes(evaluate, server):
    server.redirect("/", "/")
    code = """
        Promise.all(["manual", "error", "follow"].map((redirect) =>
          fetch(url, { redirect }).then((r) => r.status, (error) => error.cause.message)))
    """
    assert evaluate(code) == [302, "unexpected redirect", "redirect count exceeded"]


def test_signals(evaluate, server):
    done = threading.Event()
    server.routes["/slow"] = lambda request: done.wait()
    code = """
        const nameOf = (path, signal) => fetch(url + path, { signal }).catch((error) => error.name);
        [await nameOf("/unsent", AbortSignal.abort()),
         await nameOf("/slow", AbortSignal.timeout(200))]
    """
    try:
        assert evaluate(code) == ["AbortError", "TimeoutError"]
    finally:
        done.set()
    assert "/unsent" not in [each.path for each in server.seen]


def test_an_oversized_request_is_an_ordinary_error(evaluate, server):
    code = "fetch(url, { method: 'PUT', body: 'x'.repeat(5e6) }).catch((error) => error.message)"
    assert "request_size" in evaluate(code, request_size="1K") and server.seen == []


def test_a_secret_reaches_its_host_and_not_the_guest(evaluate, server):
    secrets = {"KEY": {"hosts": [server.host], "header": "Authorization", "value": "real-value"}}
    code = "await fetch(url, { headers: { Authorization: process.env.KEY } }); process.env.KEY"
    assert "real-value" not in evaluate(code, secrets=secrets)
    assert server.seen[0].headers["Authorization"] == "real-value"
