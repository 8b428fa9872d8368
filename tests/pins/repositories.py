"""Small repositories, built for each test."""

import datetime
import os
import subprocess

from fumehood.pins.scan import scan

DAY = datetime.date(2026, 8, 22)


def write(folder, files):
    """Writes `files`. A value of None deletes one."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Repo:
    def __init__(self, path, *init_options):
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "--initial-branch=main", *init_options)

    def git(self, *arguments, date="2020-01-01", author="Dev", stdin=None):
        when = date if "T" in date else f"{date}T12:00:00Z"
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        for who in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{who}_NAME": author, f"GIT_{who}_EMAIL": "dev@example.org"}
            env[f"GIT_{who}_DATE"] = when
        done = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.path, env=env, input=stdin, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def commit(self, date, files, *, author="Dev", submodules=None):
        write(self.path, files)
        if files:
            self.git("add", "--", *files)
        for path, commit in (submodules or {}).items():
            self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        self.git("commit", "--allow-empty", "-m", "Change", date=date, author=author)

    def scan(self):
        return scan(str(self.path), as_of=DAY)

    def default(self):
        return only_default(self.scan())


def only_default(document):
    (pin,) = [pin for pin in document.pins if pin.role == "default"]
    return pin


def scan_files(folder, files):
    return scan(str(write(folder, files)), as_of=DAY)
