import base64
import json
import threading
from http.client import HTTPResponse
from io import BufferedReader, BytesIO
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, PolicyError, Sandbox, run
from fumehood.sandbox.broker import transport
from fumehood.sandbox.broker.destination import parse_url
from fumehood.sandbox.broker.response_head import read_head
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.broker.task import Failed
from fumehood.sandbox.supervisor.output import Output
from tests.sandbox.broker.guest import fetch
from tests.sandbox.support import of_kind
from tests.waiting import PATIENCE

VALUE = "canary/7f3a+91c0=e2"
PLACEHOLDER = "fumehood-secret-KEY-placeholder"
BEARER = {"Authorization": "Bearer {KEY}"}


def policy_for(host, *others, **settings):
    secrets = {"KEY": {"hosts": [host], "value": VALUE}}
    return Policy(allow_hosts=[host, *others], secrets=secrets, **settings)


def test_the_guest_holds_only_a_placeholder():
    # Reversed, so that scrubbing could not hide the real value.
    result = run("import os; os.environ['KEY'][::-1]", policy_for("api.test"))
    assert result.value[::-1] == PLACEHOLDER


def test_the_value_goes_to_its_host_over_loopback(server):
    events = []
    fetch(Sandbox(policy_for(server.host), on_event=events.append), server.url, headers=BEARER)
    assert server.seen[0].headers["Authorization"] == f"Bearer {VALUE}"
    assert of_kind(events, "http")[0]["secrets_sent"] == ["KEY"]


def test_the_value_goes_to_its_host_over_https(tls_server):
    box = Sandbox(policy_for(tls_server.name, tls_server.host))
    assert fetch(box, f"https://{tls_server.name}/", headers=BEARER) == "hello"
    assert tls_server.seen[0].headers["Authorization"] == f"Bearer {VALUE}"


def test_the_value_goes_in_no_other_header_nor_the_url_nor_the_body(server):
    box, url = Sandbox(policy_for(server.host)), f"{server.url}/{PLACEHOLDER}"
    fetch(box, url, data=PLACEHOLDER.encode(), headers={"User-Agent": "{KEY}"})
    [seen] = server.seen
    assert seen.headers["User-Agent"] == seen.path[1:] == seen.body.decode() == PLACEHOLDER


def test_the_value_goes_to_no_other_allowed_host(server, other_server):
    events = []
    box = Sandbox(policy_for(server.host, other_server.host), on_event=events.append)
    fetch(box, other_server.url, headers=BEARER)
    assert other_server.seen[0].headers["Authorization"] == f"Bearer {PLACEHOLDER}"
    assert of_kind(events, "http")[0]["secrets_withheld"] == ["KEY"]


@pytest.mark.parametrize(("scheme", "sent"), [("http", PLACEHOLDER), ("https", VALUE)])
def test_the_value_never_crosses_a_network_in_the_clear(monkeypatch, scheme, sent):
    requests = []

    def exchange(request, *_):  # In place of the network.
        requests.append(request)
        return transport.Response(200, "OK", [], b"")

    monkeypatch.setattr(transport, "exchange", exchange)
    fetch(Sandbox(policy_for("192.0.2.1")), f"{scheme}://192.0.2.1/", headers=BEARER)
    assert dict(requests[0].headers)["Authorization"] == f"Bearer {sent}"


def test_the_value_never_follows_a_redirect_to_another_host(server, other_server):
    hosts = [server.host, other_server.host]
    policy = Policy(allow_hosts=hosts, secrets={"KEY": {"hosts": hosts, "value": VALUE}})
    server.redirect("/a", "/b")
    server.redirect("/b", f"{other_server.url}/c")
    other_server.redirect("/c", "/d")
    other_server.redirect("/d", f"{server.url}/e")
    assert fetch(Sandbox(policy), f"{server.url}/a", headers=BEARER) == "hello"
    seen = server.seen + other_server.seen
    assert len(seen) == 5
    assert [each.path for each in seen if VALUE in str(each.headers)] == ["/a", "/b"]


def test_nor_does_it_follow_redirects_of_requests_made_at_once(server, other_server):
    hosts, together = [server.host, other_server.host], threading.Barrier(3, timeout=PATIENCE)
    policy = Policy(
        allow_hosts=hosts, secrets={"KEY": {"hosts": hosts, "value": VALUE, "header": "X-Key"}}
    )

    def redirect(request):
        together.wait()
        request.reply(status=302, Location=f"{other_server.url}/hop")

    server.routes["/"] = redirect
    code = """
const options = { headers: { "X-Key": process.env.KEY } };
await Promise.all([1, 2, 3].map(() => fetch(first, { ...options, redirect: "manual" })));
for (const path of ["/between", "/hop", "/hop", "/hop", "/after"]) {
  await fetch(other + path, options);
}
"""
    inputs = {"first": server.url, "other": other_server.url}
    assert run(code, policy, inputs=inputs, language="javascript").ok
    assert [each.path for each in other_server.seen if VALUE in str(each.headers)] == ["/after"]


@pytest.mark.parametrize("spelling", ["http://%31{}", "/\\1{}", "http:///1{}", "http://u@1{}"])
def test_a_redirect_that_clients_read_differently_counts_as_another_host(
    server, other_server, spelling
):
    hosts = [server.host, other_server.host]
    policy = Policy(allow_hosts=hosts, secrets={"KEY": {"hosts": hosts, "value": VALUE}})
    server.redirect("/", spelling.format(other_server.host.removeprefix("1")))
    code = """
import http.client, os
for host in hosts:
    client = http.client.HTTPConnection(host)
    client.request("GET", "/", headers={"Authorization": os.environ["KEY"]})
    client.getresponse()
"""
    assert run(code, policy, inputs={"hosts": [*hosts, other_server.host]}).ok
    assert [each.headers["Authorization"] for each in other_server.seen] == [PLACEHOLDER, VALUE]


@pytest.mark.parametrize(
    "echo", [VALUE, quote(VALUE), quote(VALUE, safe=""), base64.b64encode(VALUE.encode()).decode()]
)
def test_an_echo_is_scrubbed_before_the_guest_sees_it(server, echo):
    server.routes["/"] = lambda request: request.reply(echo.encode(), Echo=echo)
    code = f"""
import urllib.request
response = urllib.request.urlopen({server.url!r})
[response.read().decode()[::-1], response.headers["Echo"][::-1]]
"""
    body, header = run(code, policy_for(server.host)).value
    assert body == header
    assert body[::-1].rstrip("=") == PLACEHOLDER


@pytest.mark.parametrize(
    "echo",
    [
        "a%2Fb%2Bc%3Dd%26e%20f%21~~~%3F",
        "a%2fb%2bc%3dd%26e+f!%7e%7e%7e%3f",
        "a%2Fb%2Bc%3Dd%26e%20f!~~~%3F",
        "a%2Fb%2Bc%3Dd%26e+f%21%7E%7E%7E%3F",
        r"a/b+c=d\u0026e f!~~~?",
        r"a/b+c\u003dd\u0026e f!~~~?",
        r"a/b\u002Bc=d\u0026e f!~~~?",
        "YS9iK2M9ZCZlIGYhfn5-Pw",
        "YS9iK2M9ZCZlIGYhfn5%2BPw",
    ],
)
def test_the_spellings_of_other_languages_encoders_are_scrubbed(echo):
    secrets = {"KEY": {"hosts": "api.test", "value": "a/b+c=d&e f!~~~?"}}
    vault = Vault(Policy(allow_hosts="api.test", secrets=secrets))
    assert vault.for_log.scrub_data(echo) == PLACEHOLDER


def test_a_request_with_a_secret_cannot_ask_for_a_compressed_or_sliced_echo(server):
    headers = BEARER | {"Accept-Encoding": "gzip", "Range": "bytes=0-3"}
    fetch(Sandbox(policy_for(server.host)), server.url, headers=headers)
    assert server.seen[0].headers.get_all("Accept-Encoding") == ["identity"]
    assert "Range" not in server.seen[0].headers


def test_nor_for_an_echo_in_another_charset(server):
    accept = "text/plain; Charset=UTF-16;q=0.9, application/json;charset=utf-8"
    headers = BEARER | {"Accept": accept, "Accept-Charset": "utf-16"}
    fetch(Sandbox(policy_for(server.host)), server.url, headers=headers)
    assert server.seen[0].headers["Accept"] == "text/plain;q=0.9, application/json;charset=utf-8"
    assert "Accept-Charset" not in server.seen[0].headers


def test_a_chunk_of_negative_size_lets_nothing_through():
    sent = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n-1\r\n3\r\ncan\r\n3\r\nary\r\n"
    response = HTTPResponse(SimpleNamespace(makefile=lambda _: BufferedReader(BytesIO(sent))))
    read_head(response, "GET")
    with pytest.raises(Failed, match="negative"):
        next(transport._pieces(response, parse_url("https://api.test/")))


def test_tools_results_and_errors_are_scrubbed():
    def fail():
        raise ValueError(VALUE)

    code = """
try: call_tool("fail")
except ToolError as error: text = str(error)
(text + call_tool("leak")["key"][0])[::-1]
"""
    tools = {"fail": fail, "leak": lambda: {"key": [VALUE]}}
    assert run(code, policy_for("api.test"), tools=tools).value[::-1].count(PLACEHOLDER) == 2


def test_output_values_and_events_are_scrubbed(tmp_path):
    log, chunks = tmp_path / "events.jsonl", []
    code = "import sys; print(key); print(key, file=sys.stderr)\n"
    code += "try: call_tool(key)\nexcept ToolError: pass\n[key]"
    policy = policy_for("api.test", event_log=log)
    result = run(code, policy, inputs={"key": VALUE}, on_output=lambda _, data: chunks.append(data))
    assert (result.stdout, result.stderr) == (f"{PLACEHOLDER}\n",) * 2
    assert result.value == [PLACEHOLDER]
    assert PLACEHOLDER in log.read_text()
    assert VALUE not in log.read_text() + repr(policy) + json.dumps(result.to_dict()) + str(chunks)


@given(st.lists(st.sampled_from([VALUE, VALUE[:7], "é", "c", "\n"])), st.integers(1, 30))
def test_output_is_scrubbed_wherever_it_is_split(parts, size):
    data = "".join(parts).encode()
    chunks = []
    output = Output(1 << 20, Vault(policy_for("api.test")), lambda _, chunk: chunks.append(chunk))
    for start in range(0, len(data), size):
        output.add("stdout", data[start : start + size])
    output.close()
    output.deliver()
    scrubbed = data.replace(VALUE.encode(), PLACEHOLDER.encode())
    assert output.whole("stdout") == b"".join(chunks) == scrubbed


@pytest.mark.parametrize("first", [0, 3])
@pytest.mark.parametrize("limit", [3, len(VALUE) - 1, len(VALUE)])
def test_the_output_limit_leaves_no_start_of_a_value(limit, first):
    output, data = Output(limit, Vault(policy_for("api.test")), None), f"{VALUE} more".encode()
    for piece in (data[:first], data[first:], data):
        output.add("stdout", piece)
    output.close()
    assert (output.whole("stdout"), output.overflowed) == (PLACEHOLDER.encode(), True)


def test_values_come_from_the_environment_or_a_file(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ONE", "first-value")
    (tmp_path / "two").write_bytes(b"\xef\xbb\xbfsecond-value\r\n")
    secrets = {
        "ONE": {"hosts": server.host},
        "TWO": {"hosts": server.host, "header": "X-Key", "from_file": tmp_path / "two"},
    }
    box = Sandbox(Policy(allow_hosts=server.host, secrets=secrets))
    fetch(box, server.url, headers={"Authorization": "{ONE}", "x-key": "{TWO}"})
    assert server.seen[0].headers["Authorization"] == "first-value"
    assert server.seen[0].headers["X-Key"] == "second-value"


@pytest.mark.parametrize("value", ["", "abc", "two\r\nlines"])
def test_an_unusable_value_is_refused_without_being_shown(monkeypatch, value):
    monkeypatch.setenv("KEY", value)
    with pytest.raises(PolicyError, match=r"secrets\.KEY") as caught:
        Sandbox(Policy(allow_hosts="api.test", secrets={"KEY": {"hosts": "api.test"}}))
    assert not value or value not in str(caught.value)
