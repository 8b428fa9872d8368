"""Callers that fork, close their streams, run short of descriptors or are killed."""

import os
import shutil
import signal
import socket
from contextlib import closing

import pytest

from fumehood import Policy, Sandbox, run
from fumehood.sandbox import protocol
from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.sandbox import sandbox_of
from fumehood.sandbox.tiers.native.processes import usable_cgroup
from tests.sandbox.support import COMMAND, descendants, gone
from tests.sandbox.users import script, user_named
from tests.waiting import wait_until

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


def test_a_fork_of_the_caller_cannot_use_or_harm_its_sandbox(ordinary_user):
    code = """
        box = Sandbox()
        box.run("print(1); x = 1", on_output=lambda *_: None)
        def child():
            for act in (lambda: box.run("x = 2"), lambda: box.put_file("a", "")):
                try: act()
                except SandboxError as error: assert "process that made it" in str(error)
                else: os._exit(1)
            assert not box.alive
            box.cancel(), box.close()
            os._exit(0)
        statuses = [os.waitpid(os.fork() or child(), 0)[1] for _ in range(2)]
        report([statuses, box.run("x").value])
    """
    assert ordinary_user.python(code) == [[0, 0], 1]


@pytest.mark.parametrize("when", ["before the first", "between two"])
def test_a_closed_standard_stream_never_becomes_one_of_ours(ordinary_user, when):
    code = f"""
        first = Sandbox() if {when!r} == "between two" else None
        os.close(0), os.close(2)
        box = Sandbox()
        os.write(2, b"a warning\\n"), os.write(0, b"and more\\n")
        report([each.run("1").value for each in (first or box, box, Sandbox())])
    """
    assert ordinary_user.python(code) == [1, 1, 1]


@pytest.mark.parametrize(
    "command", ["run -c 1", pytest.param("exec -- true", marks=needs_bubblewrap)]
)
def test_a_shortage_of_descriptors_is_named_as_such(ordinary_user, command):
    outcomes = set()
    for limit in (8, 11, 14, 17, 40):
        shell = f'ulimit -n {limit}; "$@" {command.replace(" ", " --json ", 1)}'
        done = ordinary_user.run(["sh", "-c", shell, "sh", *COMMAND])
        assert "Too many open files" in done.stderr or "user-namespace" in done.stdout, limit
        assert "Traceback" not in done.stderr
        outcomes.add(done.returncode)
    assert outcomes == {0, 125}


def kill_with_its_fork_parent(user, tier, **options):
    code = f"box = Sandbox(tier={tier!r}); print(box._session.worker.pid, flush=True); input()"
    with user.start(script(code), stdin=-1, **options) as process:
        worker = int(process.stdout.readline())
        family = descendants(process.pid)
        process.send_signal(signal.SIGSTOP)
        os.kill(family[0], signal.SIGKILL)
        process.kill()
    wait_until(lambda: all(map(gone, family)))
    return worker


def test_a_later_run_removes_the_scratch_folders_of_the_killed_alone(ordinary_user):
    docker = {"without": ["namespaces"]}
    code = "box = Sandbox(); box.put_file('a', 'b'); input('\\n'); print(box.get_file('a'))"
    with ordinary_user.start(script(code), stdin=-1, **docker) as living:
        living.stdout.readline()
        kill_with_its_fork_parent(ordinary_user, "wasm", **docker)
        assert len(os.listdir(ordinary_user.temporary)) == 2
        assert ordinary_user.fumehood("run", "-c", "1", **docker).returncode == 0
        assert len(os.listdir(ordinary_user.temporary)) == 1
        assert living.communicate("\n")[0] == "b'b'\n"


@needs_bubblewrap
def test_a_later_run_removes_the_cgroups_of_the_killed():
    if not usable_cgroup():
        pytest.skip("this user may make no cgroup")
    with user_named("current") as user:
        worker = kill_with_its_fork_parent(user, "native")
        assert user.fumehood("exec", "--", "true").returncode == 0
    names = [name for folder in usable_cgroup().values() for name in os.listdir(folder)]
    assert not [name for name in names if name.endswith(f"-{worker}")]


def test_a_cgroup_is_not_usable_if_we_cannot_move_into_it(tmp_path, monkeypatch):
    """Version 2 checks the lowest group that holds both the old and the new one."""
    (named := tmp_path / "delegated").mkdir()
    (named / "cgroup.controllers").touch()
    (named / "cgroup.subtree_control").write_text("memory pids")
    own = dict.fromkeys(("memory", "pids"), str(tmp_path / "own"))
    monkeypatch.setattr("fumehood.sandbox.tiers.native.processes._own_cgroup", lambda: own)
    monkeypatch.setenv("FUMEHOOD_CGROUP", str(named))
    assert not usable_cgroup()
    (tmp_path / "cgroup.procs").touch()
    assert usable_cgroup()


@pytest.mark.parametrize(("mode", "kept"), [(0o600, 0o600), (0o755, 0o755), (0o4755, 0o755)])
def test_put_file_keeps_the_mode_and_owner_of_what_it_replaces(tmp_path, mode, kept):
    (file := tmp_path / "file").touch()
    os.chown(file, owner := os.geteuid() or 65534, -1)
    file.chmod(mode)
    with Sandbox(Policy(mounts=f"{tmp_path}:/out:rw")) as box:
        box.put_file("/out/file", "new")
    status = file.stat()
    assert (file.read_text(), status.st_mode & 0o7777, status.st_uid) == ("new", kept, owner)


def test_a_cap_on_address_space_is_named_and_compiles_nothing(ordinary_user):
    done = ordinary_user.run(["sh", "-c", 'ulimit -v 1200000; "$@" run -c 1', "sh", *COMMAND])
    assert (done.returncode, "ulimit -v" in done.stderr) == (125, True)
    assert "compiling" not in done.stderr


@pytest.mark.parametrize("seconds", [0.001, 3600])
def test_the_callers_default_socket_timeout_does_not_apply(tier, seconds):
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(seconds)
    try:
        assert run("1 + 1", tier=tier).value == 2
    finally:
        socket.setdefaulttimeout(before)


def test_ctrl_c_while_a_warm_worker_is_greeted_leaves_none_to_wait_for(monkeypatch):
    def interrupted(report):
        if isinstance(report, protocol.Ready):
            raise KeyboardInterrupt

    with closing(Pools(None, 1)) as pools:
        pools.prepare("wasm", "python")
        ((*_, (worker,)),) = pools._kinds.values()
        monkeypatch.setattr(worker, "_on_greeting", interrupted)
        with pytest.raises(KeyboardInterrupt):
            wait_until(pools.has_one_ready)
        with sandbox_of(pools.session("wasm", "python")) as box:
            assert box.run("1 + 1").value == 2
