"""Folders, URLs and repositories that are out to get the reader."""

import functools
import http.server
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from fumehood.cli import main
from fumehood.pins.scan import scan
from fumehood.pins.search import MOST_MATCHES
from fumehood.pins.source.git import LARGEST_FILE
from fumehood.results import store
from tests.pins.repositories import only_default, scan_files, write

PIN = {"Dockerfile": "ARG RUNC_VERSION=v1.2.8\n"}


@pytest.fixture
def trap(tmp_path):
    """A program that leaves a mark if anything runs it."""
    program, mark = tmp_path / "trap", tmp_path / "ran"
    program.write_text(f"#!/bin/sh\ntouch {mark}\n")
    program.chmod(0o755)
    return program, mark


@pytest.mark.parametrize(
    ("settings", "control"),
    [
        ({"core.fsmonitor": "{}"}, "status"),
        ({"filter.x.clean": "{}"}, "diff"),
        ({"diff.x.textconv": "{}"}, "log -p"),
        ({"diff.external": "{}"}, "diff"),
        (
            {
                "remote.origin.url": "ext::{}",
                "remote.origin.promisor": "true",
                "protocol.ext.allow": "always",
            },
            "log -p",
        ),
    ],
)
def test_nothing_that_a_repository_configures_is_run(repo, trap, settings, control):
    program, mark = trap
    repo.commit("2026-01-01", {"Dockerfile": "#\n", ".gitattributes": "* filter=x diff=x\n"})
    blob = repo.git("rev-parse", "HEAD:Dockerfile")
    repo.commit("2026-02-01", PIN)
    write(repo.path, {"Dockerfile": PIN["Dockerfile"] + "# edited\n"})
    if "remote.origin.url" in settings:
        (repo.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    for key, value in settings.items():
        repo.git("config", key, value.format(program))

    for source, rev in ((repo.path, None), (repo.path, "main"), (repo.path.as_uri(), None)):
        assert only_default(scan(str(source), rev)).version == "1.2.8"
    assert not mark.exists()

    env = {"PATH": os.environ["PATH"]}
    subprocess.run(["git", *control.split()], cwd=repo.path, env=env, capture_output=True)
    assert mark.exists(), "plain git does not run the trap, so this test shows nothing"


def test_a_url_that_names_a_program_is_refused(trap, capsys):
    program, mark = trap
    assert main(["pins", f"ext::{program}"]) == 2
    assert "refused" in capsys.readouterr().err
    assert not mark.exists()


def test_links_and_pipes_are_not_read(tmp_path):
    outside = write(tmp_path / "outside", PIN)
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "Dockerfile").symlink_to(outside / "Dockerfile")
    (folder / "sub").symlink_to(outside)
    os.mkfifo(folder / "build.sh")
    assert scan(str(folder)).pins == []


def test_a_file_over_the_limit_is_named(repo):
    repo.commit("2026-01-01", PIN | {"A.sh": "#" * (LARGEST_FILE + 1)})
    for rev in (None, "main"):
        document = scan(str(repo.path), rev)
        assert only_default(document).version == "1.2.8"
        assert "A.sh" in document.notes[0]


def test_too_many_pins_are_refused(tmp_path, capsys):
    write(tmp_path, {"a.sh": "RUNC_VERSION=1.2.8\n" * (MOST_MATCHES + 1)})
    assert main(["pins", str(tmp_path)]) == 2
    assert "the limit" in capsys.readouterr().err


def test_odd_file_names_stay_text(repo, capsys):
    name = os.fsdecode(b":(top)[bold]\x1b[2J\xff\n.sh")
    write(repo.path, {name: "RUNC_VERSION=1.2.8\ndocker run --privileged x\n"})
    repo.git("add", ".")
    repo.commit("2026-01-01", {})
    assert main(["pins", str(repo.path)]) == 0
    shown = capsys.readouterr().out
    assert "[bold]\\x1b[2J" in shown
    assert "\x1b" not in shown
    assert main(["pins", str(repo.path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["pins"][0]["since"] == "2026-01-01"


@pytest.fixture
def served(repo, tmp_path, monkeypatch):
    """The address of a loopback server that has `repo` at /.git."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", str(write(tmp_path / "scratch", {"keep": ""})))
    repo.commit("2026-01-01", PIN)
    repo.git("update-server-info")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=repo.path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
    assert os.listdir(tmp_path / "scratch") == ["keep"]


def test_a_url(served):
    document = scan(f"http://user:hunter2@{served}/.git")
    assert str(only_default(document).since) == "2026-01-01"
    assert document.source == f"http://{served}/.git"


def test_a_url_with_no_repository(served, capsys):
    assert main(["pins", f"http://hunter2@{served}/nothing"]) == 2
    error = capsys.readouterr().err
    assert "cannot fetch" in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "does not exist"),
        (["Dockerfile"], "is a file"),
        ([".", "--rev", "main"], "needs git history"),
        ([".", "--as-of", "yesterday"], "not a date"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(write(tmp_path, PIN))
    assert main(["pins", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_no_pin_is_not_called_safe(tmp_path, capsys):
    assert main(["pins", str(tmp_path)]) == 0
    assert "does not show that no engine is used" in capsys.readouterr().out


def test_the_document_has_its_fixed_keys_and_reads_back(tmp_path):
    document = scan_files(tmp_path, PIN)
    keys = "version releases_behind advisories engine file line role since age_days bump"
    assert set(keys.split()) <= json.loads(document.to_json())["pins"][0].keys()
    assert store.parse(document.to_json(), "pins.json") == document


def test_a_frozen_document_still_reads():
    (pin,) = store.load(Path(__file__).parent / "frozen/pins-1.json").pins
    assert (pin.version, pin.age_days, pin.history[0].version) == ("1.15.0", 21, "1.14.4")


UNPRINTABLE = "0x" + "f" * 5000
RULE = f"{{packageRules: [{{allowedVersions: {UNPRINTABLE}}}]}}"
EXCESSES = {
    "a number in TOML": {"pyproject.toml": f"[dependencies]\nwasmtime = {UNPRINTABLE}\n"},
    "a key of many parts": {"Cargo.toml": "wasmtime." * 2000 + "x = 1\n"},
    "a key in Python": {"setup.py": f'wanted = {{{UNPRINTABLE}: ["wasmtime>=1"]}}\n'},
    "a number in JSON5": {"renovate.json5": RULE, "requirements.txt": "wasmtime==20.0.0\n"},
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_what_python_cannot_print_or_parse_in_time_does_not_end_the_scan(tmp_path, excess):
    document = scan_files(tmp_path, PIN | EXCESSES[excess])
    assert [pin.version for pin in document.pins if pin.engine == "runc"] == ["1.2.8"]
    if excess in ("a number in TOML", "a key of many parts"):
        assert any("Not searched" in note for note in document.notes)
