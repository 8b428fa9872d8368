import json
from pathlib import Path

import pytest

from fumehood import SandboxError, run
from fumehood.sandbox import built
from guests.builder import GUESTS, engine, javascript

SOURCE = GUESTS / "javascript"


@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        ({}, "cannot run node"),
        ({"node": "echo v16.3.0"}, "needs Node.js 20 or later, and this is v16.3.0"),
        ({"node": "echo v22.0.0"}, "cannot run npm"),
        ({"node": "echo v22.0.0", "npm": "echo no registry >&2; exit 1"}, "no registry"),
        ({"node": "echo v22.0.0", "npm": "exit 0"}, "starlingmonkey"),
    ],
)
def test_without_a_toolchain_the_build_goes_on(programs, cause, tmp_path, monkeypatch, capsys):
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "javascript.sha256").write_text("of other sources")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(built, "FOLDER", str(tmp_path))

    javascript.build()

    warning = capsys.readouterr().err
    assert "without its JavaScript guest" in warning and cause in warning
    with pytest.raises(SandboxError, match=r"no javascript guest\. .*Node\.js 20.*pip install"):
        run("1", language="javascript")


def test_only_the_known_engine_is_amended():
    with pytest.raises(ValueError, match="not the build of StarlingMonkey"):
        engine.amend(b"\0asm\1\0\0\0", (SOURCE / "engine.wat").read_text())


def test_every_package_is_pinned_by_its_hash_and_names_no_registry():
    packages = json.loads((SOURCE / "package-lock.json").read_text())["packages"]
    wanted = json.loads((SOURCE / "package.json").read_text())
    for name, version in (wanted["dependencies"] | wanted["devDependencies"]).items():
        assert packages[f"node_modules/{name}"]["version"] == version
    for name, package in packages.items():
        assert "resolved" not in package
        assert not name or "integrity" in package or package.get("inBundle")


def test_the_licences_of_what_is_bundled_ship(guest):
    text = Path(built.path("javascript.licenses.txt")).read_text()
    bundled = json.loads((SOURCE / "package.json").read_text())["dependencies"]
    for name, version in bundled.items():
        assert f"==== {name} {version} ====" in text
    assert "Mozilla Public" in text
