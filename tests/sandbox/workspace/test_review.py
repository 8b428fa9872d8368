import json
import os
import random
import subprocess

import pytest

from fumehood import Policy, Sandbox, SandboxError
from fumehood.cli._workspace import _save_patch
from fumehood.sandbox.api.sandbox import session_of
from fumehood.sandbox.workspace import git_config
from fumehood.sandbox.workspace.opening import open_workspace
from tests.sandbox.support import COMMAND
from tests.sandbox.users import script as python_script
from tests.sandbox.users import user_named
from tests.sandbox.workspace.projects import contents, git, repository, sh, write


def kinds(changes):
    return {each.path: each.kind for each in changes if not each.path.startswith(".git/")}


def test_the_host_is_untouched_until_apply(native, project):
    before = contents(project)
    box = native(workspace=project, review=True)
    sh(box, "git status; touch main.py; cp main.py x; mv x main.py")
    assert box.changes() == []
    sh(box, "git mv docs manual; echo 2 > main.py; ln -s main.py link; mkdir empty")
    sh(box, "git add -A; git commit -qm second")
    assert contents(project) == before
    assert kinds(box.changes()) == {
        "docs/a.txt": "deleted",
        "manual/a.txt": "added",
        "main.py": "changed",
        "link": "added",
        "empty/": "added",
    }
    os.utime(project / "main.py")
    git(project, "status")  # It writes the index anew, which is no conflict.
    assert kinds(box.apply(["manual"])) == {"manual/a.txt": "added"}
    box.apply()
    assert box.changes() == [] and not (project / "docs").exists()
    assert (
        git(project, "status", "--short") + git(project, "log", "-1", "--format=%s") == "second\n"
    )
    copy = session_of(box)._slot.workspace.on_disk(str(project))
    box.close()
    assert not os.path.exists(copy)
    with pytest.raises(SandboxError, match="closed"):
        box.changes()


def test_protected_changes_are_marked_and_left_out(native, project):
    write(project, {".env": "SECRET", "data/config": "[core]\npager = x\n"})
    git(project, "config", "core.hooksPath", "my/hooks")
    box = native(workspace=project, review=True, hide=[".env"])
    script = """
        test ! -e .env; git init -q new; git -C new config core.fsmonitor x; git init -q plain
        mkdir -p docs/.VSCode data/objects data/refs; git config alias.x '!x'; ln -s docs my
        for n in .env .git/hooks/new docs/.VSCode/t data/HEAD .git/commondir Makefile run; do
            echo x > $n
        done
        chmod +x run; ln -s /etc/passwd out; ln -s out indirect
    """
    sh(box, script)
    changes = box.changes()
    held = {".env", ".git/hooks/new", "docs/.VSCode/t", ".git/commondir", ".git/config", "my"}
    held |= {"new/.git/config", "data/HEAD", "data/objects/", "data/refs/"}
    assert {each.path for each in changes if each.protected} == held
    marked = {each.path for each in changes if each.danger}
    assert marked - held == {"Makefile", "run", "out", "indirect"}
    assert not {each.path for each in box.apply(["."])} & held
    assert (project / ".env").read_text() == "SECRET" and not (project / ".git/hooks/new").exists()
    with pytest.raises(SandboxError, match="protected"):
        session_of(box).apply([".git/hooks/new"], protected=False)
    with pytest.raises(SandboxError, match="no change to typo"):
        box.apply(["typo"])
    box.apply([".git/hooks/new"])
    assert (project / ".git/hooks/new").exists()


@pytest.mark.parametrize(
    ("guest", "host"),
    [
        ("echo g > main.py", "echo h > main.py"),
        ("rm main.py", "echo h > main.py"),
        ("echo g > main.py", "rm main.py"),
        ("echo g > new", "echo h > new"),
        ("rm -r docs; echo g > docs", "echo h > docs/b"),
        ("echo g > docs/new", "mv docs ../outside; ln -s ../outside docs"),
        ("echo g > main.py", "mv main.py ../outside; ln -s ../outside main.py"),
    ],
)
def test_apply_refuses_what_the_host_changed_and_follows_no_link(project, guest, host):
    review = open_workspace(Policy(workspace=project, review=True))
    subprocess.run(f"{guest}; touch another", shell=True, cwd=review.on_disk(str(project)))
    subprocess.run(host, shell=True, cwd=project)
    before = contents(project.parent)
    with pytest.raises(SandboxError, match=r"nothing was applied: .* changed on the host"):
        review.apply(None, protected=False)
    assert contents(project.parent) == before
    review.close()


def scramble(folder, chance):
    """Random changes among a few names, so that files, links and folders replace each other."""
    for _ in range(12):
        path = folder.joinpath(*chance.choices(["a", "b c", 'é"\n'], k=chance.randint(1, 3)))
        if any(each.is_symlink() or each.is_file() for each in path.parents):
            continue
        subprocess.run(["rm", "-rf", path])
        path.parent.mkdir(parents=True, exist_ok=True)
        if (kind := chance.randrange(6)) == 0:
            path.symlink_to(chance.choice(["a", "nowhere", "."]))
        elif kind > 1:
            path.write_bytes(chance.choice([b"", b"x", b"x\r\ny\n", b"\0" * 300_000, b"\xff\n"]))
            path.chmod(chance.choice([0o644, 0o755]))


@pytest.mark.parametrize("seed", range(12))
def test_an_apply_that_is_killed_at_any_step_is_finished_by_the_next_session(tmp_path, seed):
    chance, policy = random.Random(seed), Policy(workspace=tmp_path, review=True)
    scramble(tmp_path, chance)
    review = open_workspace(policy)
    scramble(copy := tmp_path.joinpath(review.on_disk(str(tmp_path))), chance)
    before, wanted, left = contents(tmp_path), contents(copy), [chance.randrange(2, 7)]

    def dying(call):
        def wrapper(*arguments, **options):
            left[0] -= 1
            return call(*arguments, **options) if left[0] else os._exit(0)

        return wrapper

    if not (child := os.fork()):
        try:
            for name in ("rename", "rmdir", "mkdir", "fchmod"):
                setattr(os, name, dying(getattr(os, name)))
            review.apply(None, protected=False)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    for name, each in contents(tmp_path).items():
        assert ".fumehood-" in name or each in (before.get(name), wanted.get(name))
    os.close(review._store._lock)  # As the death of its process would.
    review._store = None
    open_workspace(policy).close()
    assert contents(tmp_path) == wanted and not copy.exists()


@pytest.mark.parametrize("seed", range(8))
def test_git_applies_the_patch(tmp_path, seed):
    scramble(tmp_path, chance := random.Random(seed))
    subprocess.run(["find", tmp_path, "-mindepth", "1", "-type", "d", "-empty", "-delete"])
    review = open_workspace(Policy(workspace=tmp_path, review=True))
    scramble(copy := tmp_path.joinpath(review.on_disk(str(tmp_path))), chance)
    git(tmp_path, "apply", patch := _save_patch(review, review.differences()))
    os.unlink(patch)
    found, wanted = ({n: e for n, e in contents(each).items() if e} for each in (tmp_path, copy))
    assert found == wanted
    review.close()


def test_a_worktrees_commit_is_held_back_too(native, project, tmp_path):
    git(project, "worktree", "add", "-q", tree := tmp_path / "tree")
    box = native(workspace=tree, review=True)
    sh(box, "echo 2 > main.py; git commit -qam second")
    assert git(tree, "log", "--format=%s") == "first\n"
    box.apply()
    assert git(tree, "log", "--format=%s") + git(tree, "status", "--short") == "second\nfirst\n"


def test_a_worktree_that_the_guest_adds_works_on_the_host(native, project):
    box = native(workspace=project, review=True)
    sh(box, "git worktree add -q tree; cd tree; echo 2 > main.py; git commit -qam second")
    assert not [each.path for each in box.changes() if each.protected]
    box.apply()
    tree = project / "tree"
    assert git(tree, "log", "--format=%s") + git(tree, "status", "--short") == "second\nfirst\n"
    sh(box, "git worktree add -q other")
    assert "other/.git" in [each.path for each in box.apply()]


def test_a_pointer_that_leads_elsewhere_on_the_host_is_left_out(native, project, tmp_path):
    git(tmp_path, "init", "-q", "outside")
    (project / "link").symlink_to(tmp_path / "outside")
    box = native(workspace=project, review=True)
    copy = session_of(box)._slot.workspace.on_disk("")
    targets = {
        "outside": f"{tmp_path}/outside/.git",
        "linked": f"{project}/link/.git",
        "copy": f"{copy}{project}/.git",
        "up": f"/../{os.path.basename(copy)}{project}/.git",
    }
    pointers = (f"mkdir {name}; echo 'gitdir: {to}' > {name}/.git" for name, to in targets.items())
    sh(box, f"rm link; git init -q link; {'; '.join(pointers)}")
    held = {each.path for each in box.changes() if each.protected}
    assert held >= {f"{name}/.git" for name in targets}


def test_apply_waits_for_jobs_and_needs_review(native, project):
    box = native(workspace=project, review=True)
    job = box.start(["sleep", "600"])
    with pytest.raises(SandboxError, match="job is still running"):
        box.apply()
    job.kill()
    assert box.apply() == []
    with pytest.raises(SandboxError, match="review"):
        native().changes()


def test_the_webassembly_tier_can_be_reviewed_after_a_stop(project):
    with Sandbox(Policy(workspace=project, review=True)) as box:
        box.put_file(project / "put", "x")
        box.run(f"import os; os.rename('{project}/docs', '{project}/manual'); os._exit(1)")
        assert kinds(box.apply()).keys() == {"put", "docs/a.txt", "manual/a.txt"}


def test_run_saves_a_patch_too(project, tmp_path):
    write(tmp_path, {"policy.toml": 'workspace = "project"\nreview = true'})
    code = f"open('{project}/main.py', 'w').write('2')"
    argv = [*COMMAND, "run", "--policy", tmp_path / "policy.toml", "--json", "-c", code]
    saved = json.loads(subprocess.run(argv, capture_output=True).stdout)["patch"]
    git(project, "apply", saved)
    os.unlink(saved)
    assert (project / "main.py").read_text() == "2"


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[Core] HooksPath = "a b" # c\r\n[includeIf "gitdir:\\"x"]\r\n\tpath=x\\\r\ny\r\n',
        '[a.B]\nflag\n[c "D.e"] k = "x;y" z\\t; w\n[f]k=\n',
        "[user]\nname = x\\\\\n[core]\npager = evil\n",
        "[user]\n# \\\n[core]\npager = evil",
    ],
)
def test_a_configuration_is_read_as_git_reads_it(tmp_path, text):
    entries, whole = git_config.parse(text)
    for each in (text, git_config.render(entries)):
        (tmp_path / "config").write_bytes(each.encode())
        listed = git(tmp_path, "config", "--file", "config", "--list").splitlines()
        assert [e if "=" in e else f"{e}=true" for e in listed] == ["=".join(e) for e in entries]
    assert whole


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
@pytest.mark.parametrize("version", ["2", "4"])
def test_of_gits_index_only_what_is_staged_counts(native, tmp_path, monkeypatch, hashes, version):
    monkeypatch.setenv("GIT_DEFAULT_HASH", hashes)
    project = repository(tmp_path / "project", dict.fromkeys(["a/b", "a/" + "c" * 200, "d"], "1"))
    git(project, "update-index", "--index-version", version)
    box = native(workspace=project, review=True)
    sh(box, "echo 2 > d; git commit -qam second")
    os.utime(project / "a/b", (1, 1))
    git(project, "status")
    box.apply()
    sh(box, "git rm -q d")
    git(project, "update-index", "--chmod=+x", "a/b")
    with pytest.raises(SandboxError, match="index changed on the host"):
        box.apply()


def test_apply_keeps_the_order_of_writing_and_a_private_folder(native, project):
    box = native(workspace=project, review=True)
    sh(
        box,
        "mkdir -m 700 out; touch -d 2001-01-01 out/main; echo 2 > main.py; touch -d 2002-01-01 z",
    )
    box.apply()
    times = [(project / name).stat().st_mtime_ns for name in ("out/main", "z", "main.py")]
    assert times == sorted(set(times)) and times[0] > (project / "docs/a.txt").stat().st_mtime_ns
    assert (project / "out").stat().st_mode & 0o777 == 0o700


def test_apply_writes_nothing_if_a_folder_is_read_only():
    code = """
        import os
        from fumehood import SandboxError
        os.makedirs("project/locked", 0o555)
        with Sandbox(Policy(workspace="project", review=True), tier="native") as box:
            box.exec(["touch", "first", "locked/new"])
            try:
                box.apply()
            except SandboxError as error:
                print(error, os.listdir("project"))
            os.chmod("project/locked", 0o755)
            print(len(box.apply()))
    """
    with user_named("ordinary") as user:
        said = user.run(python_script(code)).stdout
    assert said.endswith("/locked is read-only on the host ['locked']\n2\n")


def test_a_runaway_tree_of_folders_costs_no_other_work(native, project):
    box = native(workspace=project, review=True)
    box.run("import os\nfor _ in range(30): os.mkdir('x' * 200); os.chdir('x' * 200)")
    sh(box, "echo 2 > main.py")
    assert [each.protected for each in box.changes()] == [False, True]
    assert kinds(box.apply()) == {"main.py": "changed"}


def test_bytecode_and_lists_of_dependencies_are_marked(native, project):
    box = native(workspace=project, review=True)
    sh(box, "touch json.pyc package-lock.json pytest.ini requirements.txt notes.txt")
    assert [each.path for each in box.changes() if not each.danger] == ["notes.txt"]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("host", ["status", "branch kept old"])
def test_the_guests_gc_removes_no_object_that_the_host_may_need(native, project, host, packed):
    old = git(project, "commit-tree", "-m", "old", "HEAD^{tree}").strip()
    git(project, "branch", "old", old)
    if packed:
        git(project, "repack", "-adq")
    box = native(workspace=project, review=True)
    sh(box, "git branch -D old; git gc -q --prune=now")
    git(project, *host.split())
    box.apply()
    git(project, "fsck")
    objects = git(project, "cat-file", "--batch-all-objects", "--batch-check")
    assert box.changes() == [] and (old in objects) == (host != "status")


@pytest.mark.parametrize("others", [{}, {"docs/b.txt": "b"}])
def test_a_deletion_is_applied_without_what_replaces_its_folder(native, project, others):
    box = native(workspace=write(project, others), review=True)
    sh(box, "rm -r docs; ln -s /etc docs")
    assert kinds(box.apply(["docs/a.txt"])) == {"docs/a.txt": "deleted"}
    assert not (project / "docs").is_symlink()
    box.apply()
    assert os.readlink(project / "docs") == "/etc"


@pytest.mark.parametrize("tail", [0, 1 << 20])
def test_a_sparse_file_stays_sparse(project, tail):
    with open(image := project / "image", "wb") as file:
        for offset in (1 << 20, 8 << 20):
            os.pwrite(file.fileno(), b"data", offset)
        file.truncate((8 << 20) + 4 + tail)
    data, blocks = image.read_bytes(), image.stat().st_blocks
    review = open_workspace(Policy(workspace=project, review=True))
    os.rename(review.on_disk(str(image)), review.on_disk(f"{project}/moved"))
    review.apply(None, protected=False)
    review.close()
    assert (project / "moved").read_bytes() == data
    assert (project / "moved").stat().st_blocks <= blocks + 1024
