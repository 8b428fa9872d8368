"""Small projects for the tests of workspaces."""

import os
import subprocess

_SETTINGS = ("user.name=Test", "user.email=test@localhost", "protocol.file.allow=always")


def git(folder, *words):
    settings = [word for each in _SETTINGS for word in ("-c", each)]
    done = subprocess.run(["git", *settings, *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def repository(folder, files):
    write(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "-A")
    git(folder, "commit", "--quiet", "-m", "first")
    return folder


def contents(folder, skip=()):
    """By path: a link's target, a file's bytes and whether it is executable, or None."""
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = os.readlink(path)
        else:
            found[name] = None if path.is_dir() else (path.read_bytes(), os.access(path, os.X_OK))
    return {name: each for name, each in found.items() if name.split("/")[0] not in skip}


def sh(box, script):
    result = box.exec(["sh", "-ec", script])
    assert result.exit_code == 0, result
    return result


def succeeding(box, *commands):
    """Those of the commands that succeed."""
    script = 'for each; do if sh -ec "$each" >/dev/null 2>&1; then echo "$each"; fi; done'
    result = box.exec(["sh", "-c", script, "sh", *commands])
    assert result.status == "ok", result
    return result.stdout.splitlines()
