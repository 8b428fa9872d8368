"""Jobs and ports, on the native tier."""

import asyncio
import hashlib
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import PolicyError, SandboxError
from tests.waiting import PATIENCE, wait_until

# It answers each connection, once that has ended its input, with the input and then its digest.
ECHO = """
import hashlib, socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        data = self.rfile.read()
        self.wfile.write(data + hashlib.sha256(data).digest())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo)
print("listening", flush=True)
server.serve_forever()
"""


def read_until(job, ending):
    seen = b""
    while ending not in seen:
        more = job.read(PATIENCE)
        assert more, seen
        seen += more
    return seen


def test_a_job_talks_through_pipes_beside_other_commands(api, native):
    box = api.open(tier=native)
    script = r"printf '\377%s\n' $A >&2; cat; pwd; exit 3"
    job = box.start(["sh", "-c", script], cwd="/usr", env={"A": "a"})
    assert job.read_chunks(PATIENCE) == [("stderr", b"\xffa\n")]
    assert (job.running, job.tty, job.read(), job.read(0.01)) == (True, False, b"", b"")
    assert [(each.id, each.argv) for each in box.jobs] == [(job.id, ["sh", "-c", script])]
    assert box.exec(["echo", "beside"]).stdout == "beside\n"
    job.write("é\n")
    assert read_until(job, b"\n") == "é\n".encode()
    with pytest.raises(TimeoutError, match="still running"):
        job.wait(0.01)
    job.close_input()
    result = job.wait()
    assert (result.exit_code, result.stdout, job.read()) == (3, "/usr\n", b"/usr\n")
    assert (job.running, box.jobs, job.wait().stdout) == (False, [], "")
    with pytest.raises(SandboxError, match="has ended"):
        job.write("more")


def test_a_terminal_is_resized_and_a_job_is_signalled_killed_or_timed_out(api, native):
    box = api.open(tier=native)
    job = box.start(["sh", "-c", "while read _; do stty size; done"], tty=True, size=(10, 20))
    job.write("\n")
    read_until(job, b"10 20")
    job.resize(30, 100)
    job.write("\n")
    read_until(job, b"30 100")
    job.kill()
    assert (job.running, job.wait().stopped_by) == (False, "cancel")
    job = box.start(["sh", "-c", "echo up; exec sleep 600"])
    read_until(job, b"up")
    job.kill(signal.SIGTERM)
    assert job.wait().exit_code == 128 + signal.SIGTERM
    assert box.start(["sleep", "600"], timeout="50ms").wait().status == "timeout"
    job = box.start(["sleep", "600"])
    box.close()
    wait_until(lambda: not job.running)


def test_unread_output_and_unread_input_are_bounded(api, native):
    box = api.open({"output": "600K"}, tier=native)
    job = box.start(["seq", "200000"])
    job.wait()
    whole = b"".join(b"%d\n" % n for n in range(1, 200_001))
    assert (job.read() == whole[-600 << 10 :], job.dropped) == (True, len(whole) - (600 << 10))
    deaf = box.start(["sleep", "600"])
    with pytest.raises(TimeoutError, match="not reading its input"):
        for _ in range(3):
            deaf.write(bytes(1 << 20), timeout=0)


def test_misuse_is_refused_clearly(api, native):
    box = api.open(tier=native)
    job = box.start(["sleep", "600"])
    for attempt, words in [
        (lambda: api.open().start(["true"]), "only the native tier"),
        (lambda: box.start("true"), "list of words"),
        (lambda: box.start(["true"], tty=True, size=(0, 1)), "rows and its columns"),
        (lambda: job.resize(1, 1), "no terminal"),
        (lambda: job.read("soon"), "number of seconds"),
        (lambda: job.write(1), "text or bytes"),
        (lambda: job.kill("TERM"), "signal"),
        (lambda: box.expose(0), "port is a number"),
        (lambda: box.expose(3128), "proxy"),
        (lambda: box.expose(80, box.expose(81)), "cannot listen"),
    ]:
        with pytest.raises(SandboxError, match=words):
            attempt()
    with pytest.raises(PolicyError, match="not a time"):
        box.start(["true"], timeout="soon")
    assert job.running


def test_a_job_calls_tools_and_makes_events_between_runs(api, native):
    events = []
    options = {"approve": lambda _, arguments: arguments["n"] == 21, "on_event": events.append}
    box = api.open(tier=native, tools={"twice": lambda n: 2 * n}, **options)
    code = "from fumehood import call_tool\nfor n in (21, 1): print(call_tool('twice', n=n))"
    result = box.start(["python3", "-c", code]).wait()
    assert (result.stdout, "ToolDenied" in result.stderr) == ("42\n", True), result.stderr
    wait_until(lambda: len(events) >= 4)
    assert [each["event"] for each in events] == ["job_start", "tool", "tool", "job_end"]


def test_an_exposed_port_carries_bytes_both_ways_until_the_session_ends(api, native):
    def ask(data):
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            if data:
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    box = api.open(tier=native)
    port = box.expose(8000)
    assert ask(b"") == b""  # Nothing listens there yet.
    read_until(box.start(["python3", "-c", ECHO]), b"listening")
    sent = [bytes([n, 255]) * 150_000 for n in range(4)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(ask, sent))
    assert answers == [data + hashlib.sha256(data).digest() for data in sent]
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as idle:
        assert ask(b"x")  # So `idle` has been accepted too.
        box.close()
        assert idle.recv(1) == b""
    socket.create_server(("127.0.0.1", port)).close()


def test_a_read_that_is_cancelled_loses_no_output(awaited, native):
    job = awaited.open(tier=native).start(["cat"])

    async def give_up_a_read():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job.inner.read(None), 0.05)

    awaited.wait_for(give_up_a_read())
    job.write("kept\n")
    job.close_input()
    assert job.wait().stdout == "kept\n"
