"""Ways to have the host run a guest's file without touching any protected path."""

import importlib
import sys

import pytest

from tests.sandbox.workspace.projects import git, sh, succeeding, write

either_way = pytest.mark.parametrize("review", [False, True])
_HOOK = "printf '#!/bin/sh\\ntouch ran' > {0}/pre-commit; chmod +x {0}/pre-commit"
_TREES = {
    "pointer": "echo 'gitdir: ../.git' > docs/.git",
    "worktree": "rm -r docs; git worktree add -q docs",
    "absolute": 'mkdir docs/.git; cp .git/HEAD docs/.git; echo "$PWD/.git" > docs/.git/commondir',
    "commondir": "mkdir docs/.git; cp .git/HEAD docs/.git; echo ../../.git > docs/.git/commondir",
}
_PLACES = {
    "folder": "mkdir -p docs/my/hooks; " + _HOOK.format("docs/my/hooks"),
    "link": 'mkdir -p far/hooks; ln -s "$PWD/far" docs/my; ' + _HOOK.format("far/hooks"),
}


def carry_out(native, project, script, review):
    box = native(workspace=project, review=review)
    result = sh(box, script)
    if review:
        box.apply()
    box.close()
    return result


@either_way
@pytest.mark.parametrize(
    ("tree", "place"),
    [("pointer", "folder"), ("commondir", "link"), ("worktree", "folder"), ("absolute", "folder")],
)
def test_a_second_working_tree_brings_no_hooks(native, project, review, tree, place):
    git(project, "config", "core.hooksPath", "my/hooks")
    carry_out(native, project, f"{_TREES[tree]}; {_PLACES[place]}", review)
    git(project / "docs", "commit", "--allow-empty", "-qm", "the host's")
    assert not list(project.rglob("ran"))


def test_a_guests_own_repository_keeps_a_folder_that_only_the_hosts_names(native, project):
    git(project, "config", "core.hooksPath", "docs")
    assert carry_out(native, project, "git clone -q . clone", review=False).reason is None


def test_a_script_at_the_top_that_git_runs_is_protected(native, project):
    write(project, {"strip.py": ""})
    git(project, "config", "filter.notebook.clean", "python strip.py")
    assert not succeeding(native(workspace=project), "echo x > strip.py")


@either_way
def test_no_module_of_the_callers_packages_is_shadowed(native, project, monkeypatch, review):
    write(project, dict.fromkeys(["whole/__init__.py", "whole/part.py", "spread/part.py"], ""))
    monkeypatch.syspath_prepend(project)
    shadows = ["whole/part/__init__.py", "whole/__init__.so", "spread/__init__.py", "spread.py"]
    try:
        for name in ("whole.part", "spread.part"):
            importlib.import_module(name)
        script = f"mkdir whole/part; touch whole/new.py {' '.join(shadows)}"
        carry_out(native, project, script, review)
    finally:
        for name in ("whole", "whole.part", "spread", "spread.part"):
            del sys.modules[name]
    assert [each for each in shadows if (project / each).exists()] == []
    assert (project / "whole/new.py").exists() and (project / "spread/part.py").exists()


def test_code_that_gets_no_diff_is_marked(native, project):
    box = native(workspace=project, review=True)
    sh(box, "python -m py_compile main.py; mkdir -p .venv/bin; echo x > .venv/bin/activate")
    assert [bool(each.danger) for each in box.changes()] == [True, True]
