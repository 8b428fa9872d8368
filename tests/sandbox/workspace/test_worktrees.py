"""The worktrees that the host had before the guest came."""

import pytest

from tests.sandbox.workspace.projects import contents, git, repository, sh, succeeding, write


@pytest.fixture
def outside(project, tmp_path):
    """It has staged a file, which no other tree knows of."""
    git(project, "worktree", "add", "-q", tree := tmp_path / "outside")
    git(write(tree, {"staged": "only here\n"}), "add", "staged")
    return tree


@pytest.mark.parametrize("review", [False, True])
@pytest.mark.parametrize("top", ["project", "sibling"])
def test_a_worktree_outside_outlasts_the_guests_git(native, project, outside, top, review):
    git(project, "worktree", "add", "-q", "../sibling")
    before = contents(folder := project / ".git/worktrees/outside")
    box = native(workspace=project.parent / top, review=review)
    sh(box, "git commit -q --allow-empty -m second; git worktree prune; git gc -q --prune=now")
    if review:
        assert not [each.path for each in box.changes() if each.protected]
    succeeding(box, f"rm {folder}/HEAD", f"echo x > {folder}/index", f"rm -r {folder}")
    if review:
        box.apply()
    assert contents(folder) == before
    assert git(outside, "show", ":staged") == "only here\n"
    assert git(project.parent / top, "log", "--format=%s") == "second\nfirst\n"


def test_the_host_may_remove_a_worktree_outside_meanwhile(native, project, outside):
    box = native(workspace=project)
    box.start(["sleep", "600"])
    git(project, "worktree", "remove", "--force", outside)
    assert sh(box, "git commit -q --allow-empty -m second").reason is None


@pytest.mark.parametrize(
    ("command", "left"),
    [("remove tree", []), ("move tree moved", ["moved"])],
    ids=["gone", "moved"],
)
def test_a_review_applies_the_end_of_a_worktree_whole(native, project, command, left):
    git(project, "worktree", "add", "-q", "tree")
    box = native(workspace=project, review=True)
    sh(box, f"git worktree {command}")
    box.apply()
    assert box.changes() == [] and not (project / "tree").exists()
    git(project, "fsck")
    git(project, "worktree", "prune")
    assert [name for name in left if git(project / name, "status", "--short") == ""] == left
    assert len(git(project, "worktree", "list").splitlines()) == 1 + len(left)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("rm $P", "tree/.git"),
        ("rm $P", ".git/worktrees/tree/commondir"),
        ("echo /tmp/other/.git > $P", ".git/worktrees/tree/gitdir"),
        ("echo $PWD/.git > $P", ".git/worktrees/tree/gitdir"),
        ("ln -s tree link; echo $PWD/link/.git > $P", ".git/worktrees/tree/gitdir"),
    ],
)
def test_a_pointer_that_changes_alone_is_left_out(native, project, command, path):
    git(project, "worktree", "add", "-q", "tree")
    box = native(workspace=project, review=True)
    sh(box, f"P={path}; {command}")
    assert path in [each.path for each in box.changes() if each.protected]


def test_a_worktree_outside_that_is_made_anew_is_covered_again(native, project, outside):
    box = native(workspace=project)
    sh(box, "true")
    git(project, "worktree", "remove", "--force", outside)
    git(project, "worktree", "add", "-q", outside)
    git(project, "config", "extensions.worktreeConfig", "true")
    git(outside, "config", "--worktree", "core.pager", "less")
    for _ in range(2):
        assert not succeeding(box, "echo x > .git/worktrees/outside/HEAD")
    assert git(outside, "config", "core.pager") == "less\n"


@pytest.mark.parametrize("review", [False, True])
def test_a_hidden_worktree_outlasts_the_guests_git(native, project, review):
    git(project, "worktree", "add", "-q", "tree")
    git(write(project / "tree", {"staged": "only here\n"}), "add", "staged")
    before = contents(folder := project / ".git/worktrees/tree")
    box = native(workspace=project, review=review, hide=["tree"])
    sh(box, f"git worktree prune; git gc -q --prune=now; rm {folder}/index || true")
    if review:
        box.apply()
    assert contents(folder) == before
    assert git(project / "tree", "show", ":staged") == "only here\n"


@pytest.mark.parametrize(
    ("tree", "command"),
    [
        ("tree", "rm -r .git/worktrees/tree"),
        ("tree", "rm tree/.git; git worktree prune"),
        ("tree", "git worktree move tree .vscode"),
        ("tree", "git worktree move tree new; mkdir new/hooks; touch new/hooks/pre-commit"),
        ("tree", "cp -r tree new; echo $PWD/new/.git > .git/worktrees/tree/gitdir"),
        ("tree", "git worktree move tree x; git worktree move two tree; git worktree move x two"),
        (".claude/tree", "git worktree remove -f .claude/tree"),
    ],
    ids=["folder", "pruned", "to-protected", "to-hooks", "copied", "swapped", "protected"],
)
def test_a_review_applies_no_half_of_a_worktree(native, project, tree, command):
    git(project, "config", "core.hooksPath", "hooks")
    git(project, "worktree", "add", "-q", tree)
    git(project, "worktree", "add", "-q", "two")
    git(write(project / tree, {"staged": "only here\n"}), "add", "staged")
    before = git(project, "worktree", "list")
    box = native(workspace=project, review=True)
    sh(box, f"rm -rf .vscode; {command}")
    box.apply()
    assert git(project, "worktree", "list") == before
    assert git(project / tree, "show", ":staged") == "only here\n"


def test_no_link_redirects_a_pointer_that_leads_nowhere(native, project):
    write(project, {"tree/.git": "gitdir: ../gone/tree\n"})
    box = native(workspace=project, review=True)
    sh(box, "ln -s /tmp gone")
    assert [(each.path, each.protected) for each in box.changes()] == [("gone", True)]


def test_a_review_applies_the_deinit_of_a_submodule(native, project, tmp_path):
    git(project, "submodule", "add", "-q", repository(tmp_path / "lib", {"a": "1"}), "sub")
    git(project, "commit", "-qm", "second")
    box = native(workspace=project, review=True)
    sh(box, "git submodule deinit sub")
    box.apply()
    assert contents(project / "sub") == {} and git(project, "status", "--short") == ""
    git(project, "submodule", "update")
    assert (project / "sub/a").read_text() == "1"
