import subprocess
import sys

import pytest

from fumehood import Policy, PolicyError, Sandbox
from fumehood.server.ceiling import narrow
from fumehood.server.refusal import Refusal


def test_a_rule_that_cannot_hold_is_refused(tmp_path, monkeypatch):
    (inner := tmp_path / "home/inner").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for settings, words in [
        ({"review": True}, "needs a workspace"),
        ({"hide": [".env"]}, "needs a workspace"),
        ({"workspace": tmp_path / "no"}, "no folder"),
        ({"workspace": tmp_path}, "home folder"),
        ({"workspace": "/etc"}, "the system's"),
        ({"workspace": inner, "hide": ["../x"]}, "not inside"),
        ({"workspace": inner, "mounts": [f"{inner}:/data:rw"]}, "protects"),
        ({"workspace": inner, "hide": ["x"], "mounts": [f"{tmp_path}:/data"]}, "hides"),
        ({"workspace": inner, "mounts": [f"/usr/share:{inner}/x"]}, "collide"),
    ]:
        with pytest.raises(PolicyError, match=words):
            Policy(**settings)


def test_a_secrets_file_in_the_workspace_must_be_hidden(tmp_path):
    (tmp_path / "key").write_text("a-long-enough-secret")
    secrets = {"KEY": {"hosts": ["127.0.0.1:1"], "from_file": str(tmp_path / "key")}}
    policy = Policy(workspace=tmp_path, allow_hosts=["127.0.0.1:1"], secrets=secrets)
    with pytest.raises(PolicyError, match="hide"):
        Sandbox(policy)
    Sandbox(policy.replace(hide=["key"])).close()


def test_a_workspace_raises_only_the_limits_that_nobody_set(tmp_path):
    policy = Policy(timeout=30).replace(workspace=tmp_path)
    assert (policy.timeout, policy.files) == (30, 250_000)
    assert policy._narrowed({"files": 9}).replace(review=True).files == 9
    assert Policy(timeout=30) == Policy()


@pytest.mark.parametrize("key", ["workspace", "review", "hide", "unprotect"])
def test_a_daemons_client_can_widen_no_key_of_a_workspace(tmp_path, key):
    value = {"workspace": str(tmp_path / ".git"), "review": False}.get(key, (".vscode",))
    operators = Policy(workspace=tmp_path, review=True, hide=[".env"])
    for ceiling in (operators,) if key == "review" else (operators, Policy()):
        with pytest.raises(Refusal):
            narrow(ceiling, {key: value})
        with pytest.raises(PolicyError):
            ceiling._narrowed({key: value})
        assert narrow(ceiling, {"timeout": 1}).workspace == ceiling.workspace


def test_a_caller_may_have_anything_in_sys_modules(tmp_path, monkeypatch):
    class Posing:
        __slots__ = ()
        __class__ = type(sys)

    monkeypatch.setitem(sys.modules, "posing", Posing())
    monkeypatch.setitem(sys.modules, "blocked", None)
    Sandbox(Policy(workspace=tmp_path)).close()


def test_a_umask_that_binds_the_owner_spares_guests_and_is_named_for_a_workspace(native, project):
    native().close()  # The cache is made under the usual umask.
    program = """
import os, sys
from fumehood import Policy, Sandbox
os.umask(0o177)
with Sandbox(tier="native") as box:
    print(box.exec(["sh", "-c", "mkdir a && touch a/b && umask"]).stdout, end="")
Sandbox(Policy(workspace=sys.argv[1]))
"""
    done = subprocess.run([sys.executable, "-c", program, project], capture_output=True, text=True)
    assert done.stdout == "0077\n", done.stderr
    assert "Run `umask 077` first" in done.stderr
