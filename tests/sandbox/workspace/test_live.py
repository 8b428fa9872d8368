import functools
import json
import os
import subprocess
import sys
from signal import SIG_DFL, SIGQUIT, SIGTERM, signal

import pytest

from fumehood import FileError, Policy, Pool, Sandbox
from tests.sandbox.support import COMMAND
from tests.sandbox.users import script as python_script
from tests.sandbox.users import user_named
from tests.sandbox.workspace.projects import contents, git, repository, sh, succeeding, write
from tests.waiting import wait_until


def test_a_guest_edits_links_renames_and_commits(native, project):
    (project / "link").symlink_to("main.py")
    write(project, {"docs/.vscode/settings.json": "{}"})
    git(project, "add", "-A")
    git(project, "commit", "-qm", "link")
    box = native(workspace=project)
    script = """
        pwd; rm link; git reset -q --hard; git mv docs/a.txt b.txt; ln -s b.txt new
        git add -A; git commit -qm second; touch x; git stash -qu; git clean -fd; git gc -q
        git switch -qc other; python -m venv --without-pip .venv; .venv/bin/python -V >/dev/null
    """
    result = sh(box, script)
    assert (result.stdout, result.reason) == (f"{project}\n", None)
    assert box.run("import os; os.getcwd()").value == str(project)
    assert box.exec(["pwd"], cwd="docs").stdout == f"{project}/docs\n"
    assert git(project, "log", "-1", "--format=%s") == "second\n"
    box.close()
    assert sorted(os.listdir(project)) == [
        ".git",
        ".venv",
        "b.txt",
        "docs",
        "link",
        "main.py",
        "new",
    ]
    assert os.readlink(project / "link") == "main.py"
    assert not (project / ".git/commondir").exists()


def test_what_the_host_would_run_cannot_be_changed_made_or_moved(native, project):
    names = ["a/b/.envrc", ".vscode/tasks.json", "A/.Claude/settings.json", "x.code-workspace"]
    write(project, dict.fromkeys([*names, "scripts/check", "tools/watch", "env.sh"], "old"))
    (project / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    (project / "docs/.envrc").symlink_to("../env.sh")
    os.link(project / ".git/config", project / "alias")
    with (project / ".git/config").open("a") as config:
        config.write('[Core] hooksPath = "my/hooks"\nfsmonitor = tools/watch -q\n')
        config.write('[includeIf "onbranch:x"]\n\tpath = ../local.conf ; why\n')
    before = contents(project)
    box = native(workspace=project)
    written = [*names, "scripts/check", "tools/watch", "env.sh", "alias", "local.conf", ".envrc"]
    written += [".git/config", ".git/commondir", ".git/hooks/new", ".mcp.json"]
    moved = [".git", ".git/hooks", "a", "a/b", "scripts", "docs/.envrc", ".idea", "my"]
    assert not succeeding(
        box,
        *(f"echo x > {each}" for each in written),
        *(f"mv {each} aside" for each in moved),
        *(f"mkdir -p {each}; echo x > {each}/new" for each in (".claude", "my/hooks")),
        "ln .git/config other",
        "ln -sfn main.py docs/.envrc",
        "chmod 777 .git/config",
    )
    box.close()
    assert contents(project) == before


def test_submodules_and_nested_repositories_are_protected(native, project, tmp_path):
    git(project, "submodule", "add", "-q", repository(tmp_path / "lib", {"f": "1"}), "vendor/lib")
    repository(project / "nested", {"f": "1"})
    git(project, "init", "-q", "--bare", "fixture")
    box = native(workspace=project)
    folders = [".git/modules/vendor/lib", "nested/.git", "fixture"]
    assert not succeeding(
        box,
        *(f"echo x > {each}/{name}" for each in folders for name in ("config", "hooks/new")),
        "echo x > vendor/lib/.git",
        "echo x > nested/.git/commondir",
        "mv vendor aside",
        "mv .git/modules .git/aside",
    )
    assert sh(box, "cd vendor/lib; echo 2 > f; git commit -qam second").reason is None
    inner = native(workspace=project / "vendor/lib")
    sh(inner, "git commit -q --allow-empty -m third")
    assert git(project / "vendor/lib", "log", "--format=%s") == "third\nsecond\nfirst\n"


def test_a_worktree_commits_and_cannot_change_its_repositorys_hooks(native, project, tmp_path):
    git(project, "worktree", "add", "-q", tree := tmp_path / "tree")
    box = native(workspace=tree)
    sh(box, "echo 2 > main.py; git commit -qam second")
    files = (
        "config",
        "hooks/new",
        "commondir",
        "worktrees/tree/commondir",
        "worktrees/tree/gitdir",
    )
    assert not succeeding(
        box,
        "echo x > .git",
        f"cat {project}/main.py",
        *(f"echo x > {project}/.git/{f}" for f in files),
    )
    assert git(project, "log", "-1", "--format=%s", "tree") == "second\n"


def test_a_git_file_opens_no_repository_that_does_not_point_back(native, project, tmp_path):
    git(project, "worktree", "add", "-q", tmp_path / "tree")
    for target in (".git", ".git/worktrees/tree"):
        other = write(tmp_path / "other", {".git": f"gitdir: {project}/{target}\n"})
        assert not succeeding(native(workspace=other), f"ls {project}/.git")


def test_what_a_guest_makes_where_no_mount_can_be_is_set_aside(native, project):
    box = native(workspace=project)
    script = """
        git clone -q . clone; git worktree add -q tree; git init -q new; cd new
        git config user.name Guest; git config core.fsmonitor evil; echo x > .git/hooks/pre-commit
        mkdir -p bare/objects bare/refs; echo 'ref: refs/heads/x' > bare/HEAD
        printf '[core]\\npager = evil' > bare/config
        mkdir sub; echo x > sub/.EnvRc
        mkdir far; echo 'gitdir: /proc/self/cwd/x' > far/.git
    """
    reason = sh(box, script).reason
    for name in (".git/hooks/pre-commit", "sub/.EnvRc", "far/.git"):
        assert not (project / "new" / name).exists()
        assert (project / "new" / f"{name}.held.sample").exists()
    assert reason.count("was set aside") == 5
    assert "evil" not in (project / "new/bare/config").read_text()
    assert "evil" not in (listed := git(project / "new", "config", "--local", "--list"))
    assert "user.name=Guest" in listed
    # They stay the guest's own, and are swept again.
    assert "set aside" in sh(box, "rm -rf new; git -C clone config alias.x '!evil'").reason
    assert sh(box, "git worktree remove tree; rm -rf clone").reason is None


def test_a_notice_does_not_show_a_secret_in_a_files_name(native, project):
    secrets = {"KEY": {"hosts": ["api.test"], "value": "canary-7f3a91c0e2"}}
    box = native(workspace=project, allow_hosts=["api.test"], secrets=secrets)
    reason = sh(box, "mkdir canary-7f3a91c0e2; cd canary-*; echo x > .envrc").reason
    assert reason.startswith("fumehood-secret-KEY-placeholder/.envrc was set aside")
    assert "canary" not in reason


def test_a_job_is_swept_too(native, project):
    box = native(workspace=project)
    job = box.start(["sh", "-c", "read go; echo x > docs/.envrc"])
    job.write("go\n")
    job.wait()
    assert "docs/.envrc was set aside" in sh(box, "true").reason


def test_what_the_host_replaces_or_adds_is_covered_again(native, project):
    box = native(workspace=write(project, {".env": "old"}), hide=[".env"])
    git(project, "config", "alias.mine", "!true")
    write(project, {"docs/.envrc": "mine", "new": "secret"})
    (project / "new").rename(project / ".env")
    assert not succeeding(box, "echo x >> .git/config", "echo x > docs/.envrc", "grep . .env")
    assert git(project, "config", "alias.mine") == "!true\n"

    job = box.start(["sleep", "600"])
    git(project, "config", "branch.main.remote", "origin")
    assert not succeeding(box, "echo x >> .git/config")
    assert git(project, "config", "branch.main.remote") == "origin\n"
    git(project, "config", "core.pager", "whose")  # It could as well have been the job.
    wait_until((project / ".git/config.held.sample").exists)
    job.kill()
    assert ".git/config was set aside" in sh(box, "true").reason
    assert "whose" not in (text := (project / ".git/config").read_text()) and "!true" in text


def test_hidden_paths_are_out_of_reach_of_the_guest_and_of_get_file(native, project):
    write(project, dict.fromkeys([".env", "keys/a", "deep/x.pem", "real"], "SECRET"))
    (project / "linked").symlink_to("real")
    os.link(project / ".env", project / "alias")
    box = native(workspace=project, hide=[".env", "keys", "**/*.pem", "linked", "typo"])
    assert (
        "nothing in the workspace matches typo" in sh(box, "git add -A; ! grep -r SECRET .").reason
    )
    assert not succeeding(box, "echo x > .env", "mv deep aside", "rm -r keys", "touch keys/b")
    for name in (".env", "keys/a", "alias"):
        with pytest.raises(FileError, match="hides"):
            box.get_file(name)
    assert f"{project}/keys/a" not in box.list_files(project)
    assert (project / ".env").read_text() == "SECRET"


def test_what_comes_to_match_hide_beside_a_job_is_hidden_and_still_swept(native, project):
    box = native(workspace=project, hide=[".env", "*.key"])
    job = box.start(["sh", "-c", "read go; mkdir x.key; echo x > x.key/.envrc; echo made; read _"])
    job.write("go\n")
    job.read(timeout=None)
    write(project, {".env": "SECRET"})
    assert sh(box, "cat .env").stdout == ""
    assert not (project / "x.key/.envrc").exists()


def test_put_file_keeps_to_the_guests_rules(native, project):
    box = native(workspace=project)
    box.put_file("src/new.py", "2")
    assert (project / "src/new.py").read_text() == "2" and box.get_file("main.py") == b"1\n"
    for name in (".git/hooks/new", ".git/config", ".git/commondir", "src/.envrc", ".GIT/Config"):
        with pytest.raises(FileError, match="protects"):
            box.put_file(name, "x")


def test_unprotect_opens_one_path(native, project):
    box = native(workspace=project, unprotect=[".vscode"])
    assert sh(box, "mkdir .vscode; echo x > .vscode/settings.json").reason is None
    assert not succeeding(box, "echo x > .envrc")


def test_placeholders_last_until_the_last_sandbox_closes(native, project):
    before = contents(project)
    first, second = native(workspace=project), native(workspace=project)
    assert git(project, "status", "--short") == ""
    first.close()
    assert (project / ".envrc").is_dir() and not succeeding(second, "echo x > .git/commondir")
    second.close()
    assert contents(project, skip=[".git"]) == {n: e for n, e in before.items() if n[:4] != ".git"}
    assert not (project / ".git/commondir").exists()


_CALLER = """
import json, helper
from fumehood import Policy, Sandbox
with Sandbox(Policy.load("rules.toml"), tier="native") as box:
    names = "agent.py helper.py __pycache__/x rules.toml env/pyvenv.cfg events.jsonl free"
    done = box.exec(["sh", "-c", f"for n in {names}; do (echo >> $n) && echo $n; done"])
    plant = "echo 'raise SystemExit(9)' | tee colorsys.py; read end"
    job = box.start(["sh", "-c", plant])
    job.read(timeout=None)
    import colorsys
    job.kill()
    print(json.dumps([done.stdout, box.exec(["true"]).reason]))
"""


def test_it_may_hold_the_policy_the_venv_and_the_calling_script():
    with user_named("ordinary") as user:
        top = user.mkdir("project")
        user.write("project/agent.py", _CALLER)
        user.write("project/helper.py", "")
        user.write("project/rules.toml", 'workspace="."\nvenv="env"\nevent_log="events.jsonl"')
        user.run([sys.executable, "-m", "venv", "--without-pip", "env"], cwd=top)
        done = user.run([sys.executable, "agent.py"], cwd=top)
        assert done.returncode == 0, done.stderr
        written, reason = json.loads(done.stdout)
        assert written == "free\n" and "colorsys.py was set aside" in reason
        assert not (top / "colorsys.py").exists()


def test_an_ordinary_user_is_covered_again_and_clears_up_after_a_kill():
    code = """
        import os, subprocess
        subprocess.run("git init -q project", shell=True)
        box = Sandbox(Policy(workspace="project"), tier="native")
        subprocess.run("git -C project config a.b c", shell=True)
        # The chmod comes last, since the quota may stop the guest as soon as it sees it.
        script = "echo x >> .git/config; mkdir d; echo > d/.envrc; chmod 100 d"
        done = box.exec(["sh", "-c", script])
        print(done.stderr, done.reason, flush=True)
        os.kill(os.getpid(), 9)
    """
    with user_named("ordinary") as user:
        said = user.run(python_script(code)).stdout
        assert "Read-only" in said and "d/.envrc was set aside" in said
        assert (user.folder / "project/.git/commondir").exists()
        assert user.fumehood("exec", "--workspace", "project", "--", "true").returncode == 0
        assert sorted(os.listdir(user.folder / "project")) == [".git", "d"]
        assert not (user.folder / "project/.git/commondir").exists()


def test_the_webassembly_tier_has_the_same_protection(project):
    write(project, {".env": "SECRET"})
    policy = Policy(workspace=project, hide=[".env"])
    with Pool(policy, size=1) as pool, pool.sandbox() as box:
        assert (
            box.run(f"open('{project}/new', 'w').close(); open('{project}/.env').read()").value
            == ""
        )
        for name in (".git/config", ".git/hooks/new", ".git/commondir"):
            assert "PermissionError" in box.run(f"open('{project}/{name}', 'w')").stderr
    assert (project / "new").exists()
    with Sandbox(policy) as box:
        git(project, "config", "a.b", "c")
        result = box.run(f"open('{project}/.git/config', 'w')")
        assert "the host has changed .git/config" in result.reason and not result.session_alive
    assert git(project, "config", "a.b") == "c\n"


def test_no_bubblewrap_is_taken_from_the_workspace(native, project, monkeypatch):
    write(project, {".venv/bin/bwrap": "#!/bin/sh\nexit 1\n"})
    (project / ".venv/bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    sh(native(workspace=project), "true")


@pytest.mark.parametrize(
    ("flags", "number"), [([], SIGTERM), (["--review"], SIGTERM), (["--review"], SIGQUIT)]
)
def test_a_command_that_is_terminated_is_swept_or_saved(project, flags, number):
    script = "echo x | tee docs/.envrc > new; echo ready; sleep 600"
    argv = [*COMMAND, "exec", "--workspace", project, *flags, "--", "sh", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    usual = functools.partial(signal, number, SIG_DFL)  # A shell's `&` has SIGQUIT ignored.
    with subprocess.Popen(argv, text=True, preexec_fn=usual, **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert ("git apply" if flags else "was set aside") in process.stderr.read()
    assert process.returncode == 128 + number
    assert not any((project / each).exists() for each in ("docs/.envrc", ".envrc"))


@pytest.mark.parametrize("review", [False, True])
def test_a_hidden_file_that_git_tracks_is_reported_with_the_remedy(native, project, review):
    repository(project / "inner", {"key": "1"})
    git(project, "update-index", "--index-version", "4")
    settings = {"workspace": project, "review": review, "hide": ["docs", "main.py", "inner/key"]}
    assert "git tracks docs/a.txt and 2 more" in sh(native(**settings), "true").reason
    git(project, "update-index", "--skip-worktree", "docs/a.txt", "main.py")
    git(project / "inner", "update-index", "--skip-worktree", "key")
    result = sh(native(**settings), "git status --short -uno; git -C inner status --short")
    assert (result.stdout, result.reason) == ("", None)


def test_a_hidden_file_may_have_any_name(native, project):
    write(project, dict.fromkeys(["\udcff.pem", "a\nb.pem", "a", "b.pem.txt"], "SECRET"))
    box = native(workspace=project, hide=["*.pem"])
    assert sh(box, "cat *.pem; git status --short").stdout == "?? a\n?? b.pem.txt\n"


def test_the_users_name_need_not_be_utf_8(native, project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_bytes(b"[user]\n\tname = Ren\xe9\n")
    assert sh(native(workspace=project), "git config user.name").stdout_bytes == b"Ren\xe9\n"


def test_a_folder_that_cannot_be_measured_is_named_as_the_cause(native, project):
    result = native(workspace=project).exec(["mkdir", "-m", "0", "closed"])
    assert result.stopped_by == "files"
    assert "its owner cannot read" in result.reason
