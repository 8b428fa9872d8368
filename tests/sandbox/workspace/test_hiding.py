"""A hidden file stays hidden, however the rule or the file is named."""

import glob
import os

import pytest

from fumehood import FileError, Policy, PolicyError
from fumehood.sandbox.workspace.rules import Rules
from tests.sandbox.workspace.projects import sh, write

either_way = pytest.mark.parametrize("review", [False, True])
_ESCAPED = "\udcc3\udca9"  # The bytes of "é".


def assert_hidden(box, path):
    with pytest.raises(FileError):
        box.get_file(path)
    assert "canary" not in sh(box, f"cat {path} || true").stdout


@either_way
def test_a_rule_may_spell_a_name_as_escaped_bytes(native, project, review):
    write(project, {"é": "canary"})
    assert_hidden(native(workspace=project, hide=[_ESCAPED], review=review), "é")


def test_escaped_bytes_put_no_secret_or_policy_file_in_a_mount(tmp_path):
    write(tmp_path, {"é/key": "canary", "é/policy.toml": 'mounts = [".:/data:rw"]'})
    secret = {"hosts": ["example.com"], "from_file": f"{tmp_path}/{_ESCAPED}/key"}
    with pytest.raises(PolicyError, match="/key"):
        Policy(mounts=[f"{tmp_path}/é:/data"], allow_hosts=["example.com"], secrets={"K": secret})
    with pytest.raises(PolicyError, match="the policy file"):
        Policy.load(f"{tmp_path}/{_ESCAPED}/policy.toml")


def test_the_policy_file_is_protected_in_each_spelling(project):
    write(project, {"é.toml": 'workspace = "."'})
    assert Policy.load(f"{project}/{_ESCAPED}.toml") == Policy.load(project / "é.toml")


@pytest.mark.parametrize(
    "pattern", ["**", "**/*.pem", "a/**", "a/**/*.pem", "*/*/?.pem", "**/b/**", "**/**/k*", "[ab]"]
)
def test_a_pattern_hides_what_glob_finds(tmp_path, pattern):
    write(tmp_path, dict.fromkeys(["k.pem", "a/b/k.pem", "a/.b/.k.pem", "c/k.pem", "c/d", "e"], ""))
    (tmp_path / "a/folder").symlink_to("../c")
    (tmp_path / "a/b/file").symlink_to("../../e")
    found = glob.glob(pattern, root_dir=tmp_path, recursive=True, include_hidden=True)
    expected = {os.path.realpath(tmp_path / each) for each in found}
    assert Rules(Policy(workspace=tmp_path, hide=[pattern])).hidden() == expected


def test_a_guests_links_lead_a_pattern_neither_in_circles_nor_out(native, project):
    write(project.parent, {"project/docs/k.pem": "canary", "beside/k.pem": ""})
    box = native(workspace=project, hide=["**/*.pem"])
    sh(box, "ln -s . one; ln -s . two; ln -s ../beside out")
    assert_hidden(box, "docs/k.pem")
    assert Rules(box.policy).matches("**/*.pem") == [f"{box.policy.workspace}/docs/k.pem"]


def test_a_folder_that_a_pattern_cannot_search_is_hidden_whole(project, monkeypatch):
    docs = os.path.realpath(project / "docs")
    # As with mode 311, which would not bind root.
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (docs, os.R_OK))
    assert Rules(Policy(workspace=project, hide=["**/*.pem"])).hidden() == {docs}


def test_a_hard_link_that_the_host_makes_later_is_hidden_at_once(native, project):
    write(project, {".env": "canary"})
    box = native(workspace=project, hide=[".env"])
    os.link(project / ".env", project / "other")
    assert_hidden(box, "other")


@pytest.mark.parametrize(
    ("entry", "is_kept"),
    [(".env", True), ("docs/**", True), ("env/pip.conf", False), ("e*", False), ("**/*.k", False)],
)
def test_giving_up_the_workspace_shows_no_hidden_file_of_its_venv(project, entry, is_kept):
    write(project, {"env/pyvenv.cfg": ""})
    ceiling = Policy(workspace=project, venv=project / "env", hide=[entry])
    assert ceiling._narrowed({"workspace": None}).venv == (ceiling.venv if is_kept else None)
    assert ceiling._narrowed({"review": True}).venv == ceiling.venv


def test_a_long_way_by_links_does_not_take_the_place_of_the_real_one(tmp_path):
    deep, name = "d/" * 20, "k" * 200 + ".pem"
    write(tmp_path, {deep + name: ""})
    room = 4000 - len(str(tmp_path))
    link = tmp_path.joinpath(*["x" * 249] * (room // 250), "y" * (room % 250 + 1))
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / deep)
    rules = Rules(Policy(workspace=tmp_path, hide=["**/*.pem"]))
    assert rules.hidden() == {f"{rules.top}/{deep}{name}"}
