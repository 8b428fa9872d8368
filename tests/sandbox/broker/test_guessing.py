"""Scrubbing tells a guest, or a daemon's client, nothing about a secret that it was not given."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, Sandbox
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.supervisor.output import Output
from fumehood.sandbox.work import Program
from tests.sandbox.broker.guest import fetch

SHORT, LONG = "4711", "sk-0123456789abcdef0123"
PLACEHOLDER = "fumehood-secret-KEY-placeholder"
SECRETS = pytest.mark.parametrize("value", [SHORT, LONG])


def policy_with(value, host="api.test", *others, **settings):
    secrets = {"KEY": {"hosts": [host], "value": value}}
    return Policy(allow_hosts=[host, *others], secrets=secrets, **settings)


@given(st.lists(st.sampled_from([LONG[:n] for n in (1, 3, 9)] + ["x", " ", "\n", "é"])))
def test_where_output_is_cut_does_not_depend_on_the_secret(writes):
    def seen_after_each_write(value):
        output, kept = Output(1 << 20, Vault(policy_with(value)), lambda *_: None), []
        for text in writes:
            output.add("stdout", text.encode())
            kept.append(output.whole("stdout"))
        return kept

    assert seen_after_each_write(LONG) == seen_after_each_write("quite another value")


@pytest.mark.parametrize("cut", ["me:", "me:0123"])
def test_the_rest_of_a_secret_whose_start_was_streamed_is_scrubbed(cut):
    value, pieces = "me:0123456789abcdef", []
    policy = policy_with(value)
    output = Output(1 << 20, Vault(policy), lambda _, data: pieces.append(data))
    output.add("stdout", cut.encode())
    output.after_delivery(lambda: None)  # As before a tool is called.
    output.add("stdout", value.removeprefix(cut).encode() + b"\n")
    output.close()
    output.deliver()
    line = policy.secrets[0].placeholder.encode() + b"\n"
    assert (b"".join(pieces), output.whole("stdout")) == (cut.encode() + line, line)


@SECRETS
def test_a_client_sees_the_same_whatever_the_secret_is(value):
    code = f"""
guess = {value!r}[::-1][::-1]
print(guess[:3], end=""); call_tool("own"); print(guess[3:])
try: call_tool(guess)
except ToolError as error: print(error)
[guess, call_tool("own")]
"""

    def seen(secret):
        chunks, events = [], []
        options = {"tools": {"own": lambda: value}, "on_event": events.append, "for_client": True}
        with Session(policy_with(secret), **options) as session:
            result = session.execute(Program(code), on_output=lambda _, data: chunks.append(data))
        names = [(event.get("name"), event.get("reason")) for event in events]
        return chunks[0], b"".join(chunks), result.stdout, result.value, names

    assert seen(value) == seen("quite another value")


def test_the_operators_log_is_scrubbed_of_what_a_client_says(tmp_path):
    with Session(policy_with(SHORT, event_log=tmp_path / "log"), for_client=True) as session:
        session.execute(Program(f"call_tool('pin {SHORT}')"))
    assert f"pin {PLACEHOLDER}" in (tmp_path / "log").read_text()


def test_a_value_that_a_mount_holds_is_still_kept_from_a_client(tmp_path):
    (tmp_path / ".env").write_text(f"KEY={LONG}")
    code, chunks = "for c in open('/data/.env').read(): print(c, end='')", []
    with Session(policy_with(LONG, mounts=f"{tmp_path}:/data"), for_client=True) as session:
        result = session.execute(Program(code), on_output=lambda _, data: chunks.append(data))
    assert result.stdout == b"".join(chunks).decode() == f"KEY={PLACEHOLDER}"


@pytest.mark.parametrize("given", [True, False])
def test_a_snapshot_remembers_whether_its_guest_may_have_the_value(tmp_path, given):
    policy, mounts = policy_with(LONG), [f"{tmp_path}:/data"] * given
    with Session(policy.replace(mounts=mounts), for_client=True) as first:
        first.execute(Program(f"key = {LONG!r}"))
        point, fork = first.snapshot(), first.fork()
    started = Session(policy, snapshot=point, for_client=True)
    with fork, started, Session(policy, for_client=True) as restored:
        restored.restore(point)
        seen = {each.execute(Program("key")).value for each in (fork, started, restored)}
    assert seen == {PLACEHOLDER if given else LONG}


@SECRETS
def test_no_denial_or_tool_checks_a_guests_guess(value):
    code = """
try: call_tool(guess[::-1])
except ToolDenied as error: denial = str(error)
[guess[::-1] in denial, call_tool("echo", text=guess[::-1])[::-1] == guess]
"""
    box = Sandbox(policy_with(value), tools={"echo": lambda text: text})
    assert box.run(code, inputs={"guess": value[::-1]}).value == [True, True]


@SECRETS
def test_no_echoing_server_checks_a_guests_guess(server, value):
    server.routes["/"] = lambda request: request.reply(server.seen[0].body)
    box = Sandbox(policy_with(value, server.host))
    code = f"import urllib.request as web; web.urlopen({server.url!r}, guess[::-1]).read()[::-1]"
    assert box.run(code, inputs={"guess": value[::-1].encode()}).value.startswith(
        value[::-1].encode()
    )


def test_a_host_that_is_never_sent_a_secret_cannot_offer_guesses(server, other_server):
    for each in (server, other_server):
        each.routes["/"] = lambda request: request.reply(f"4710 {SHORT} 4712".encode())
    code = "import urllib.request as web; b'fumehood' in web.urlopen(url).read()"
    box = Sandbox(policy_with(SHORT, server.host, other_server.host))
    assert box.run(code, inputs={"url": other_server.url}).value is False
    assert fetch(box, server.url) == f"4710 {PLACEHOLDER} 4712"


def test_a_clients_own_variables_switch_no_scrubbing_on():
    secrets = {name: {"hosts": "api.test", "value": v} for name, v in (("A", SHORT), ("B", LONG))}
    policy = Policy(allow_hosts="api.test", secrets=secrets, env={"GUESSES": f"4710 {SHORT}"})
    assert not Vault(policy, for_client=True).for_caller().active


def test_a_prompt_is_shown_before_its_answer_is_awaited():
    output = Output(1 << 20, Vault(policy_with(LONG)), lambda *_: None)
    output.add("stdout", b"Name:")
    assert output.whole("stdout") == b"Name:"
