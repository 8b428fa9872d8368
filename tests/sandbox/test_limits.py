import math
import os
import re
import signal
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, PolicyError, Sandbox, SandboxError, run
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.policy.limits import LIMITS
from fumehood.sandbox.supervisor.output import Output
from tests.sandbox.support import SPIN, descendants, escaped, gone, needs_namespaces, status_of
from tests.sandbox.users import script
from tests.waiting import wait_until


def test_with_no_configuration_every_limit_is_finite():
    # With 0, an approval gets no time beyond the run's own.
    assert all(0 < getattr(Policy(), n) < math.inf for n in set(LIMITS) - {"approval_timeout"})


@pytest.mark.parametrize("wait", ["while True: pass", "time.sleep(60)", "input()"])
def test_the_deadline_stops_any_wait_and_keeps_the_output(wait):
    silent, open_end = os.pipe()
    with Sandbox() as box, open(silent) as stdin, open(open_end, "w"):
        box.run("import sys, time; print(); print(file=sys.stderr)")
        code = f"print('out'); print('err', file=sys.stderr)\n{wait}"
        result = box.run(code, timeout=1, stdin=stdin)
        assert gone(box._session.worker.pid)
    assert (result.status, result.exit_code, result.session_alive) == ("timeout", 124, False)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert 1 <= result.duration < 25


def test_the_deadline_holds_while_the_supervisor_is_stopped(ordinary_user):
    code = f"report(run({SPIN!r}, Policy(timeout=2), on_output=lambda *_: os.kill(0, 19)).status)"
    with ordinary_user.start(script(code), start_new_session=True) as process:
        try:
            wait_until(lambda: status_of(process.pid)["State"][0] == "T")
            wait_until(lambda: all(map(gone, descendants(process.pid)[1:])))
        finally:
            while process.poll() is None:
                process.send_signal(signal.SIGCONT)
                os.sched_yield()
        assert process.stdout.read() == '"timeout"\n'


def test_a_run_may_shorten_the_deadline_but_not_lengthen_it():
    with pytest.raises(PolicyError, match="at most 5 s"):
        run("1", Policy(timeout=5), timeout=6)


def test_memory_is_limited_and_the_session_survives():
    box = Sandbox(Policy(memory="64M"))
    assert box.run("len(bytearray(16 << 20))").ok
    # Just over, so that the worker's own allowance would not refuse it.
    result = box.run("kept = bytearray(48 << 20)")
    assert (result.status, result.exit_code, result.session_alive) == ("memory", 137, True)
    assert box.run("1 + 1").value == 2


def test_small_objects_that_fill_memory_end_as_the_limit_too():
    assert run("x = []\nwhile True: x.append([1] * 3)", Policy(memory="48M")).status == "memory"


def test_a_large_value_is_never_copied_to_the_host():
    box = Sandbox()
    result = box.run("b'x' * (60 << 20)")
    assert (result.status, result.value, result.session_alive) == ("ok", None, True)
    assert "value_size = 1 MiB" in result.reason
    assert box.run("'x' * 1_000_000").value == "x" * 1_000_000


def test_the_workers_own_copies_count_against_its_memory():
    box = Sandbox(Policy(memory="128M"))
    result = box.run("import sys; sys.modules['wit_world'].ask('x' * (45 << 20))")
    assert result.status in ("memory", "crashed")
    assert "protocol" not in result.reason  # The copy never got as far as the supervisor.
    assert not result.session_alive


def test_output_is_limited_across_both_streams():
    policy = Policy(output=1000)
    assert run("print('x' * 999)", policy).ok
    result = run(
        "import sys\nfor _ in range(5000): print('a'); print('b', file=sys.stderr)", policy
    )
    assert (result.status, result.exit_code) == ("output", 137)
    assert len(result.stdout_bytes + result.stderr_bytes) == 1000


def test_output_is_byte_exact():
    data = bytes(range(256)) * 600 + "é€😀".encode() * 30_000
    result = run("import sys; sys.stdout.buffer.write(data)", inputs={"data": data})
    assert result.stdout_bytes == data


def test_a_character_cut_by_the_limit_keeps_its_bytes():
    result = run("print('€€')", Policy(output=4))
    assert (result.stdout_bytes, result.stdout) == (b"\xe2\x82\xac\xe2", "€\ufffd")


@given(st.text(), st.integers(1, 5))
def test_streamed_output_never_splits_a_character(text, size):
    data, pieces = text.encode(), []
    output = Output(1 << 20, Vault(Policy()), lambda _, piece: pieces.append(piece.decode()))
    for start in range(0, len(data), size):
        output.add("stdout", data[start : start + size])
    output.close()
    output.deliver()
    assert "".join(pieces) == text


@needs_namespaces
def test_tmp_holds_no_more_bytes_than_the_limit():
    box = Sandbox(Policy(disk="1M"))
    result = box.run("for n in range(99): open(str(n), 'wb', 0).write(bytes(60_000))")
    assert "No space left" in result.stderr
    assert 900_000 < sum(len(box.get_file(path)) for path in box.list_files()) <= 1 << 20


@needs_namespaces
def test_tmp_holds_no_more_files_than_the_limit():
    box = Sandbox(Policy(files=10))
    assert "No space left" in box.run("for n in range(99): open(str(n), 'w').close()").stderr
    assert len(box.list_files()) == 10


FILLERS = {
    "many writes": ("for n in range(20): open(f'/out/{n}', 'wb').write(bytes(400_000))", "disk"),
    "sparse files": ("for n in range(20): open(f'/out/{n}', 'wb').truncate(400_000)", "disk"),
    "unlinked files": (
        "import os\nheld = [open(f'/out/{n}', 'wb') for n in range(20)]\n"
        "for file in held: os.unlink(file.name); file.write(bytes(400_000))\n"
        "import time; time.sleep(600)",  # They are gone once it ends, so it waits to be stopped.
        "disk",
    ),
    "empty files": ("for n in range(500): open(f'/out/{n}', 'w').close()", "files"),
    "deep folders": ("import os; os.makedirs('/out' + '/a' * 80)", "files"),
}


@pytest.mark.parametrize(("code", "limit"), FILLERS.values(), ids=FILLERS)
def test_a_writable_mount_has_a_quota_that_is_named_approximate(tmp_path, code, limit):
    result = run(code, Policy(disk="1M", files=100, mounts=f"{tmp_path}:/out:rw"))
    assert (result.exit_code, result.stopped_by) == (137, limit)
    assert result.approximate == ["disk", "files"]
    assert ("cannot be measured" in result.reason) == ("makedirs" in code)


def test_a_mounts_quota_stops_a_guest_that_is_still_running(tmp_path):
    code = FILLERS["many writes"][0] + "\nimport time; time.sleep(60)"
    assert run(code, Policy(disk="1M", mounts=f"{tmp_path}:/out:rw")).stopped_by == "disk"


def test_a_mounts_quota_counts_the_whole_session_and_nothing_of_the_hosts(tmp_path):
    (tmp_path / "before").write_bytes(bytes(2 << 20))
    box = Sandbox(Policy(disk="1M", mounts=f"{tmp_path}:/out:rw"))
    write = "with open(name, 'wb') as file: file.write(bytes(400_000))"
    assert box.run(write, inputs={"name": "/out/1"}).ok
    (tmp_path / "between").write_bytes(bytes(2 << 20))
    assert box.run(write, inputs={"name": "/out/2"}).ok
    assert box.run(write, inputs={"name": "/out/3"}).stopped_by == "disk"


def test_native_code_cannot_print_past_the_limit_either():
    result = escaped(Policy(output="64K")).run(
        "import os\nfor _ in range(99): os.write(1, bytes(9999))"
    )
    assert (result.status, len(result.stdout_bytes)) == ("output", 65536)


def test_a_megabyte_of_source_goes_in_and_far_more_is_refused():
    assert run(f"len('{'x' * (1 << 20)}')").value == 1 << 20
    with pytest.raises(SandboxError, match="limit of 16 MiB"):
        run("#" * (17 << 20))


def test_the_runtimes_threads_have_small_stacks_since_those_count_as_memory():
    with Sandbox() as box:
        assert box.run("open('a', 'w').write('x')").ok
        with open(f"/proc/{box._session.worker.pid}/maps") as maps:
            found = re.findall(r"^(\w+)-(\w+) (\S+) 0+ 00:00 0 *$", maps.read(), re.MULTILINE)
    mappings = [(int(end, 16) - int(start, 16), rights) for start, end, rights in found]
    guard = (os.sysconf("SC_PAGESIZE"), "---p")
    stacks = [size for below, (size, _) in pairwise(mappings) if below == guard]
    assert stacks and 2 << 20 not in stacks
