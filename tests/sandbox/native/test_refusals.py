"""A refusal names the rule and the setting, and a forbidden namespace names its fix."""

import json
import shlex
import subprocess
import sys
import tarfile

import pytest

from fumehood import Policy
from fumehood._base.startup import IMPORT_ROOT
from fumehood.sandbox.tiers.native import forbidden, refusals
from tests.backends.engines import installed
from tests.sandbox.support import COMMAND
from tests.sandbox.users import user_named

THREADS = "import threading as t, time\nfor _ in range(9): t.Thread(target=time.sleep, args=(99,), daemon=True).start()"  # noqa: E501


@pytest.mark.parametrize(
    ("flags", "script", "words"),
    [
        ("--disk 1M", "head -c 900K /dev/zero | tee a b > c", "met the limit disk = 1 MiB"),
        ("--disk 1M", "truncate -s 2M a", "--disk"),
        ("--files 5", "touch $(seq 9)", "met the limit files = 5"),
        ("--files 5", "touch $(seq 9) || { rm *; exit 1; }", "or files = 5"),
        ("--processes 4", f"python -c {shlex.quote(THREADS)}", "processes = 4"),
        (
            "--memory 64M",
            "python -c 'import time; x = b\"x\" * 10**8; time.sleep(99)'",
            "memory = 64",
        ),
        ("", "touch /usr/x", "--mount HOST:GUEST:rw"),
        ("", "touch /x", "use --mount HOST:GUEST:rw"),
        ("--workspace out", "mkdir /usr/x", "the prefix /tmp/.local"),
        ("", "no-such-program", "add them to its PATH"),
        ("", "python -c 'import subprocess as s; s.run(\"absent\")'", "add them to its PATH"),
        ("", "ulimit -n 4096", "1024 files open"),
        ("", "unshare --user true", "seccomp filter"),
        ("", "git init --quiet --shared", "setgid bit"),
        ("--mount out:/tmp/out:rw", "ln -s a b", "or in /tmp while one lies below it"),
    ],
)
def test_a_refusal_names_its_rule(flags, script, words):
    with user_named("ordinary") as user:
        user.mkdir("out")
        done = user.fumehood("exec", *flags.split(), "--", "bash", "-c", script)
    assert done.returncode
    assert words in done.stderr.splitlines()[-1]


def test_the_advice_for_a_shared_repository_works(ordinary_user):
    ordinary_user.run(["git", "init", "--shared", "team"])
    ordinary_user.write("team/a", "a")
    command = ("exec", "--workspace", "team", "--", "sh", "-ec")
    commit = "git add a; git commit -m Add"
    assert "umask 002" in ordinary_user.fumehood(*command, commit).stderr
    done = ordinary_user.fumehood(*command, f"umask 002; {commit}")
    assert done.returncode == 0, done.stderr


def test_the_advice_for_a_link_in_tmp_works(ordinary_user):
    for name in ("project", "out"):
        ordinary_user.mkdir(name)

    def link(*flags):
        script = 'ln -s a "$(mktemp -d)/b"'
        return ordinary_user.fumehood(
            "exec", "--workspace", "project", *flags, "--", "sh", "-c", script
        )

    assert "Mount it elsewhere" in link("--mount", "out:/tmp/out:rw").stderr
    assert link("--mount", "out:/out:rw").returncode == 0
    assert link("--mount", "out:/tmp/out:rw", "--env", "TMPDIR=/var/tmp").returncode == 0


def test_a_programs_own_failure_gets_no_reason(native):
    box = native()
    assert box.exec(["cat", "absent"]).reason is None
    assert box.exec(["sh", "-c", "touch /usr/x; true"]).reason is None
    assert box.exec(["sh", "-c", "echo 'FAILED: raises(MemoryError)'; false"]).reason is None


def test_a_refusal_on_standard_output_or_a_terminal_names_its_rule(native):
    box = native()
    argv = ["sh", "-c", "touch /x 2>&1"]
    assert "can be written" in box.exec(argv).reason
    for tty in (False, True):
        assert "can be written" in box.start(argv, tty=tty).wait().reason


@pytest.mark.parametrize(
    ("said", "is_network"),
    [
        (b"FileNotFoundError: [Errno 2] No such file or directory: 'x'", False),
        (b"ModuleNotFoundError: No module named 'x'", False),
        (b"Error: getaddrinfo ENOTFOUND a.test", True),
    ],
)
def test_only_a_missing_host_is_put_down_to_the_network(said, is_network):
    assert bool(refusals.explain(Policy(), 1, said, [])) == is_network


@pytest.mark.parametrize(
    ("said", "words"),
    [
        ("make: *** [Makefile:2: all] Error 127", "its PATH"),
        ("Error: spawn cargo ENOENT", "its PATH"),
        ("Error: spawn .venv/bin/python ENOENT", "needs --venv"),
        ('exec: "gcc": executable file not found in $PATH', "its PATH"),
        ("could not create shared memory segment: Operation not permitted", "System V"),
        ("EROFS: read-only file system, symlink '../a' -> '/usr/lib/node_modules/a'", "prefix"),
        ('cannot copy file "/a/x" to "/usr/local/bin/x":\n  Read-only file system.', "prefix"),
        ("/usr/bin/ld: cannot open output file x: Read-only file system", "For another folder"),
        ("cp '/usr/x' to '/data/x': Read-only file system", "For another folder"),
    ],
)
def test_a_tools_own_wording_is_understood(said, words):
    assert words in refusals.explain(Policy(), 2, said.encode(), [])


def test_a_reason_repeats_nothing_of_the_guests():
    said = b"curl: (6) Could not resolve host: \x1b[2Jmarker"
    reason = refusals.explain(Policy(), 6, said, [])
    assert "allow_hosts" in reason and "marker" not in reason


MASKED = "1 0 0:1 / /proc rw - proc proc rw\n2 1 0:1 /sys /proc/sys ro - proc proc rw\n"
APPARMOR = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"


@pytest.mark.parametrize(
    ("files", "wanted", "unwanted"),
    [
        ({APPARMOR: "1\n"}, ["unprivileged_userns=0 | sudo tee", "{ userns, }"], "docker"),
        ({"/proc/self/mountinfo": MASKED}, ["systempaths=unconfined"], "sysctl"),
        ({"/proc/self/mountinfo": MASKED, APPARMOR: "1"}, ["docker run", "'s host"], "profile"),
        ({"/proc/sys/user/max_user_namespaces": "0\n"}, ["max_user_namespaces=16384"], "docker"),
        ({"/proc/sys/kernel/unprivileged_userns_clone": "0\n"}, ["userns_clone=1"], "AppArmor"),
        ({"/proc/self/status": "Seccomp:\t2\n"}, ["RestrictNamespaces=no"], "sysctl"),
        ({APPARMOR: "0\n"}, ["No setting shows why"], "sysctl"),
    ],
)
def test_the_fix_fits_what_forbids_namespaces(files, wanted, unwanted):
    advice = forbidden.advice(lambda path: files.get(path, ""))
    assert all(words in advice for words in wanted)
    assert unwanted not in advice


def test_the_error_and_doctor_give_the_same_fix():
    with user_named("current") as user:
        error = user.fumehood("exec", "--", "true", without=["namespaces"]).stderr
        table = user.fumehood("doctor", "python", without=["namespaces"]).stdout
        report = user.fumehood("doctor", "--json", "python", without=["namespaces"]).stdout
    fix = error.partition("\n")[2].strip()
    assert "seccomp=unconfined" in fix
    assert fix in table
    assert any(fix in each["detail"] for each in json.loads(report)["kernel"])


def test_the_fix_that_is_given_in_docker_works_there(tmp_path):
    installed("docker")
    with tarfile.open(tmp_path / "image.tar", "w") as tar:
        for name in ("bin", "lib", "lib64"):
            (tmp_path / name).symlink_to(f"usr/{name}")
            tar.add(tmp_path / name, name)
    image = subprocess.check_output(["docker", "import", tmp_path / "image.tar"], text=True).strip()
    shown = [f"-v={each}:{each}:ro" for each in {"/usr", sys.prefix, sys.base_prefix, IMPORT_ROOT}]

    def attempt(*options):
        docker = ["docker", "run", "--rm", "--network=none", "--tmpfs=/tmp", *shown, *options]
        variables = [f"--env=PYTHONPATH={IMPORT_ROOT}", "--env=LD_LIBRARY_PATH"]
        command = [*docker, *variables, image, *COMMAND, "exec", "--", "echo", "ran"]
        return subprocess.run(command, capture_output=True, text=True)

    try:
        options = attempt().stderr.partition("docker run ")[2].split()[:-1]
        assert "systempaths=unconfined" in attempt(*options[:2]).stderr
        assert attempt(*options).stdout == "ran\n"
    finally:
        subprocess.run(["docker", "rmi", image], capture_output=True)
