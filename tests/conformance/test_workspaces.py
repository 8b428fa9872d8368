import shutil

import pytest

from fumehood import SandboxError


@pytest.fixture
def workspace(project):
    """The policy's keys for a small project, which is taken away afterwards."""
    (project / "src").mkdir()
    for name in ("src/a.py", "src/b.py", ".env"):
        (project / name).write_text("old\n")
    yield {"workspace": str(project), "hide": [".env"]}
    for each in project.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()


def kinds(changes):
    return {each.path: each.kind for each in changes}


def test_a_live_workspace_is_only_for_a_policy_that_names_it(workspace, api, native, project):
    with api.open(workspace, tier=native) as box:
        assert box.exec(["sh", "-c", "cat .env src/a.py; echo new > src/a.py"]).stdout == "old\n"
        assert (project / "src/a.py").read_text() == "new\n"
        with pytest.raises(SandboxError, match="only with workspace and review"):
            box.changes()
    assert not api.open(tier=native).exec(["cat", f"{project}/src/a.py"]).ok


def test_under_review_the_folder_waits_for_apply(workspace, api, native, project):
    box = api.open(workspace | {"review": True}, tier=native)
    box.exec(["sh", "-c", "echo new > src/a.py; rm src/b.py; touch é .envrc"])
    changes = box.changes()
    wanted = {"src/a.py": "changed", "src/b.py": "deleted"}
    assert kinds(changes) == wanted | {"é": "added", ".envrc": "added"}
    assert [each.path for each in changes if each.protected and each.danger] == [".envrc"]
    assert (box.apply([]), (project / "src/a.py").read_text()) == ([], "old\n")
    assert kinds(box.apply(["src"])) == wanted
    assert kinds(box.apply()) == {"é": "added"}
    assert sorted(each.name for each in project.rglob("*")) == [".env", "a.py", "src", "é"]
    assert (project / "src/a.py").read_text() == "new\n"


def test_a_change_whose_name_is_not_utf8_is_applied_by_name(workspace, api, native, project):
    box = api.open(workspace | {"review": True}, tier=native)
    box.exec(["touch", "caf\udce9", "other"])
    assert kinds(box.apply(["caf\udce9"])) == {"caf\udce9": "added"}
    assert (project / "caf\udce9").exists()


def test_a_conflict_is_named_and_applies_nothing(workspace, api, project):
    box = api.open(workspace | {"review": True})
    for name in ("src/a.py", "src/b.py"):
        box.put_file(project / name, "the guest's")
    (project / "src/a.py").write_text("the host's")
    with pytest.raises(SandboxError, match=r"src/a\.py changed on the host"):
        box.apply()
    with pytest.raises(SandboxError, match="no change to src/none"):
        box.apply("src/none")
    assert (project / "src/b.py").read_text() == "old\n"
