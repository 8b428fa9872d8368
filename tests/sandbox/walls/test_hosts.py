"""Root and ordinary users, on kernels that give more or less."""

import json

import pytest

from tests.sandbox.support import needs_namespaces

ALWAYS = {"wasm", "seccomp", "landlock", "rlimits", "no-new-privs", "no-capabilities"}
KERNELS = pytest.mark.parametrize(
    "without", [(), ("namespaces",), ("mounting",)], ids=["full", "docker", "ubuntu"]
)


@KERNELS
@needs_namespaces
def test_it_runs_with_the_walls_that_the_kernel_gives_and_says_which(user, without):
    user.mkdir("data")
    user.write("data/in.txt", "input")
    result, files, uid = user.python(
        """
        with Sandbox(Policy(mounts="data:/data")) as box:
            box.put_file("put.txt", " and more")
            result = box.run("open('out', 'w').write(open('/data/in.txt').read() "
                             "+ open('put.txt').read())")
            report([result.to_dict(), box.get_file("out").decode(), os.geteuid()])
        """,
        without=without,
    )
    assert (result["status"], files, uid) == ("ok", "input and more", user.uid)
    if without:
        assert (set(result["walls"]), result["approximate"]) == (ALWAYS, ["disk", "files"])
    else:
        assert set(result["walls"]) > ALWAYS | {"user-namespace", "network-namespace"}
        assert result["approximate"] == []
    assert list(user.temporary.iterdir()) == []


NATIVE = """
from fumehood.sandbox.api.sandbox import sandbox_of
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.tiers.wasm.tier import escape_simulator
policy = Policy(mounts="shown:/shown", unsafe_allow_missing_walls=True)
def attempts():
    with sandbox_of(Session(policy, start=escape_simulator(("socket", "threading")))) as box:
        stdout = box.run('''
import os, socket, threading
def attempt():
    for name, action in {
        "read": lambda: open(home + "/canary").read(),
        "write": lambda: open(home + "/planted", "w").close(),
        "write-read-only": lambda: open(home + "/shown/planted", "w").close(),
        "list": lambda: os.listdir(home),
        "socket": lambda: socket.socket().close(),
    }.items():
        try: action()
        except OSError: continue
        print(name)
attempt()
thread = threading.Thread(target=attempt); thread.start(); thread.join()
''', inputs={"home": os.getcwd()}).stdout
        status = open(f"/proc/{box._session.worker.pid}/status").read()
        assert "CapEff:\\t0000000000000000" in status and "NoNewPrivs:\\t1" in status
        return stdout.split()
report(attempts())
"""


@pytest.mark.parametrize("without", [(), ("namespaces",)], ids=["full", "docker"])
@needs_namespaces
def test_native_code_reaches_no_host_file_and_no_socket(user, without):
    user.write("canary", "canary")
    user.mkdir("shown")
    assert user.python(NATIVE, without=without) == []
    unwalled = user.python(NATIVE, without=(*without, "landlock", "seccomp"))
    files = ["read", "write", "write-read-only", "list"] if without else []
    assert unwalled == [*files, "socket"] * 2


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("for n in range(40): open(str(n), 'wb').write(bytes(500_000))", "disk"),
        ("for n in range(500): open(str(n), 'w').close()", "files"),
    ],
)
def test_without_namespaces_the_quota_of_tmp_still_stops_a_guest(ordinary_user, code, limit):
    script = f"report(run({code!r}, Policy(disk='1M', files=100)).stopped_by)"
    assert ordinary_user.python(script, without=["namespaces"]) == limit


def test_without_namespaces_one_file_cannot_pass_the_quota(ordinary_user):
    script = """
        with Sandbox(Policy(disk="1M")) as box:
            box.run("open('a', 'wb').write(bytes(5 << 20))")
            report(len(box.get_file("a")))
    """
    assert ordinary_user.python(script, without=["namespaces"]) == 1 << 20


def test_without_namespaces_a_pool_still_keeps_workers_warm(ordinary_user):
    script = """
        with Pool(size=2) as pool:
            warm = pool._turnover.pools._kinds["python"][2][0]
            with pool.sandbox() as box:
                report([box._session.worker is warm, box.run("1 + 1").value, pool.run("3").value])
    """
    assert ordinary_user.python(script, without=["namespaces"]) == [True, 2, 3]
    assert list(ordinary_user.temporary.iterdir()) == []


def test_a_folder_that_cannot_be_measured_stops_the_run_and_is_removed(ordinary_user):
    script = """
        from fumehood.sandbox.api.sandbox import sandbox_of
        from fumehood.sandbox.api.session import Session
        from fumehood.sandbox.tiers.wasm.tier import escape_simulator
        with sandbox_of(Session(start=escape_simulator(()))) as box:
            code = "import os; tmp = os.open(top, 0); "
            code += "os.mkdir('a', 0o300, dir_fd=tmp); os.mkdir('a/b', 0, dir_fd=tmp)"
            report(box.run(code, inputs={"top": box._session.worker.spec.scratch}).stopped_by)
    """
    assert ordinary_user.python(script, without=["namespaces"]) == "files"
    assert list(ordinary_user.temporary.iterdir()) == []


@pytest.mark.parametrize("wall", ["seccomp", "landlock"])
def test_a_missing_wall_is_refused_unless_a_flag_says_unsafe(user, wall):
    refused = user.fumehood("run", "-c", "print('ran')", without=[wall])
    assert (refused.returncode, refused.stdout) == (125, "")
    assert wall in refused.stderr.lower()
    assert "--unsafe-allow-missing-walls" in refused.stderr
    flags = ("--json", "--unsafe-allow-missing-walls")
    result = json.loads(user.fumehood("run", "-c", "print('ran')", *flags, without=[wall]).stdout)
    assert result["stdout"] == "ran\n"
    assert ALWAYS - set(result["walls"]) == {wall}


@needs_namespaces
def test_a_host_that_forbids_chroot_is_told_so(user):
    done = user.fumehood("run", "-c", "print(1)", without=("chroot",))
    assert done.returncode and not done.stdout
    assert "forbids chroot" in done.stderr and "SYS_CHROOT" in done.stderr
