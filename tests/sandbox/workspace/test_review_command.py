"""What the command shows of a review, what it asks, and the patch that it saves."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from fumehood import Policy
from fumehood._base.cache import cache_path
from fumehood.cli._workspace import _save_patch, _tell_of_patch
from fumehood.sandbox.workspace.opening import open_workspace
from tests.sandbox.support import COMMAND
from tests.sandbox.users import script as python_script
from tests.sandbox.workspace.projects import contents, git, repository, write


def command(project, script, *flags):
    return [*COMMAND, "exec", "--workspace", project, "--review", *flags, "--", "sh", "-c", script]


def test_with_no_terminal_the_command_saves_a_patch(project):
    argv = command(project, "echo 2 > main.py; echo x > .envrc; exit 3", "--json")
    done = subprocess.run(argv, input="y\n", capture_output=True, text=True)
    document = json.loads(done.stdout)
    assert done.returncode == 3 and (project / "main.py").read_text() == "1\n"
    assert [each["protected"] for each in document["changes"]] == [True, False]
    assert document["patch"].startswith(cache_path())
    git(project, "apply", document["patch"])
    os.unlink(document["patch"])
    assert git(project, "status", "--short") == " M main.py\n"


def test_the_patch_applies_in_a_subfolder_and_despite_names_that_git_refuses(project):
    script = "echo b > a.txt; touch git~1 '.git.' 'x\\.GIT'; ln -s a.txt .gitmodules"
    done = subprocess.run(command(project / "docs", script, "--json"), capture_output=True)
    assert done.stderr.count(b"git allows no") == 4
    git(project / "docs", "apply", saved := json.loads(done.stdout)["patch"])
    os.unlink(saved)
    assert git(project, "status", "--short") == " M docs/a.txt\n"


@pytest.mark.parametrize(("answer", "text"), [(b"y\n", "\x1b[2J\n"), (b"\n", "1\n")])
def test_on_a_terminal_the_command_shows_a_diff_and_asks(project, answer, text):
    shown = answered(command(project, r"printf '\033[2J\n' > main.py"), answer)
    assert rb"+\x1b[2J" in shown and b"\x1b[2J" not in shown
    assert (project / "main.py").read_text() == text


@pytest.mark.parametrize(
    ("guest", "host", "path"),
    [
        ("echo g > main.py", "echo h > main.py", "main.py.from-guest"),
        ("echo g > main.py", "echo g > main.py", "main.py"),
        ("echo g > new", "touch new new.from-guest", "new.from-guest.from-guest"),
        ("mkdir new; echo g > new/a", "touch new", "new.from-guest/a"),
        ("echo g > docs/b", "mv docs other; ln -s other docs", "docs.from-guest/b"),
        ("rm main.py; mkdir main.py; echo g > main.py/a", "echo > main.py", "main.py.from-guest/a"),
        ("rm -r docs; echo g > docs", "echo h > docs/a.txt", "docs.from-guest"),
        ("rm -r docs; echo g > docs", "mkdir docs/empty", "docs.from-guest"),
    ],
)
def test_the_patch_applies_whatever_the_host_has_done(project, guest, host, path):
    review = open_workspace(Policy(workspace=project, review=True))
    subprocess.run(f"{guest}; touch z", shell=True, cwd=review.on_disk(str(project)))
    subprocess.run(host, shell=True, cwd=project)
    before = contents(project)
    git(project, "apply", patch := _save_patch(review, review.differences()))
    os.unlink(patch)
    review.close()
    added = {name for name, each in contents(project).items() if each and name not in before}
    assert added | {path} == {path, "z"} and (project / path).read_text() == "g\n"


def test_a_binary_patch_applies_in_a_sha256_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    project = repository(tmp_path / "project", {"old": "\0a"})
    review = open_workspace(Policy(workspace=project, review=True))
    write(tmp_path / review.on_disk(str(project)), {"old": "\0b", "new": "\0c"})
    git(project, "apply", patch := _save_patch(review, review.differences()))
    os.unlink(patch)
    review.close()
    assert (project / "old").read_text() + (project / "new").read_text() == "\0b\0c"


@pytest.mark.parametrize(("mebibytes", "warned"), [(1022, False), (1023, True)])
def test_the_command_warns_of_a_patch_too_large_for_git(tmp_path, capfd, mebibytes, warned):
    with open(tmp_path / "large.patch", "wb") as file:
        file.truncate(mebibytes << 20)
    _tell_of_patch(file.name, [])
    assert ("Split it" in capfd.readouterr().err) == warned


def test_no_patch_is_saved_that_would_be_empty(project):
    done = subprocess.run(command(project, "chmod 600 main.py", "--json"), capture_output=True)
    assert json.loads(done.stdout)["patch"] is None


def test_the_command_says_that_commits_are_discarded_even_with_no_patch(project):
    script = "git switch -qc other; echo 2 > main.py; git commit -qam second; git switch -q main"
    done = subprocess.run(command(project, script), input="", capture_output=True, text=True)
    assert "changes in .git are discarded" in done.stderr and "git apply" not in done.stderr


def answered(argv, answer):
    """All that the command shows on a terminal."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, answer)
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    return shown


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_does_not_stop_the_command_halfway_through_apply(project, name):
    code = f"""
        import signal, sys
        from fumehood.cli._workspace import see_through
        from fumehood.sandbox.api.sandbox import session_of
        from fumehood.sandbox.workspace import apply
        signal.signal(signal.{name}, signal.SIG_DFL)
        send = apply.send
        apply.send = lambda *files: (signal.raise_signal(signal.{name}), send(*files))
        box = Sandbox(Policy(workspace="{project}", review=True), tier="native")
        see_through(session_of(box), lambda: box.exec(["touch", "a", "b"]), as_json=False)
    """
    assert b"applied 2 changes" in answered(python_script(code), b"y\n")
    assert git(project, "status", "--short") == "?? a\n?? b\n"


def test_a_change_of_mode_is_shown_and_adds_no_writer(project):
    (project / "main.py").chmod(0o660)
    shown = answered(command(project, "chmod 777 main.py"), b"y\n")
    assert b"main.py: its mode changes from 660 to 775" in shown
    assert (project / "main.py").stat().st_mode & 0o777 == 0o775


def test_the_patch_applies_where_a_long_name_has_no_room_for_the_suffix(project):
    names = ["x" * 254 + last for last in "ab"]
    review = open_workspace(Policy(workspace=project, review=True))
    write(project / review.on_disk(str(project)), dict.fromkeys(names, "g"))
    write(project, dict.fromkeys(names, "h"))
    git(project, "apply", patch := _save_patch(review, review.differences()))
    os.unlink(patch)
    review.close()
    assert [each.read_text() for each in project.glob("x*.from-guest")] == ["g", "g"]
