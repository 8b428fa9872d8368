"""Dating a pin from history."""

import datetime

import pytest

from fumehood._base.errors import FumehoodError
from fumehood.pins.scan import scan
from fumehood.pins.source.git import Repository
from tests.pins.repositories import DAY, Repo, only_default, write

URL = "https://github.com/cloud-hypervisor/cloud-hypervisor/releases/download/v44.0/static"
FIRECRACKER_1_1_0 = "77cfb9ceaa6a54e22a8259f50fb621ad1e39292b"


def runc(version, name="RUNC_VERSION"):
    return {"Dockerfile": f"ARG {name}={version}\n"}


def story(pin):
    return [(period.raw, str(period.since)) for period in pin.history]


def test_a_stale_pin_through_three_moves(repo):
    script = f'FILES = [{{"url": "{URL}"}}]\n'
    repo.commit("2025-01-01", {"README.md": "A sandbox.\n"})
    repo.commit("2025-02-04", {"install.py": script})
    repo.commit("2025-03-01", {"install.py": None, "docs/setup/install.py": script})
    repo.commit("2025-04-01", {"docs/setup/install.py": None, "setup/install.py": script})
    repo.commit("2025-05-01", {"setup/install.py": None, "setup/images.py": f"# new\n{script}"})
    pin = only_default(scan(str(repo.path), as_of=datetime.date(2026, 5, 21)))
    assert (pin.version, pin.age_days, pin.releases_behind, pin.bump) == ("44.0", 471, 12, "none")
    assert (pin.file, pin.line) == ("setup/images.py", 2)
    assert (pin.advisories[0].id, pin.advisories[0].days_exposed) == ("CVE-2026-27211", 90)


def test_earlier_values_their_gap_and_their_exposure(repo):
    repo.commit("2024-01-01", runc("v1.1.10"))
    repo.commit("2024-02-10", runc("v1.1.12"))
    repo.commit("2024-02-15", runc("1.1.12", name="RUNC_TAG"))
    repo.commit("2024-03-01", runc("v1.1.13", name="RUNC_TAG"))
    pin = repo.default()
    assert story(pin) == [
        ("v1.1.10", "2024-01-01"),
        ("1.1.12", "2024-02-10"),
        ("v1.1.13", "2024-03-01"),
    ]
    assert pin.usual_gap_days == 30
    (exposure,) = pin.history[0].exposures
    assert exposure.id == "CVE-2024-21626"
    assert (str(exposure.start), str(exposure.end)) == ("2024-01-31", "2024-02-10")
    assert {exposure.end for exposure in pin.history[-1].exposures} == {None}


def test_an_alias_is_dated_by_where_it_points(repo):
    def flags(target):
        return {
            "flags.go": 'const RuncV1_2Version = "v1.2.8"\nconst RuncV1_3Version = "v1.3.3"\n'
            f"const DefaultRuncVersion = {target}\n"
        }

    repo.commit("2026-01-01", flags("RuncV1_2Version"))
    repo.commit("2026-04-20", flags("RuncV1_3Version"))
    repo.commit("2026-04-21T23:30:00-07:00", flags("RuncV1_2Version"))
    assert story(repo.default()) == [
        ("v1.2.8", "2026-01-01"),
        ("v1.3.3", "2026-04-20"),
        ("v1.2.8", "2026-04-22"),
    ]


def test_an_alias_across_files(repo):
    repo.commit("2026-01-01", {"a.py": 'RUNC_VERSION = "1.2.8"\n'})
    repo.commit("2026-02-01", {"a.py": "RUNC_VERSION = v.STABLE\n", "v.py": 'STABLE = "1.2.8"\n'})
    repo.commit("2026-03-01", {"v.py": 'STABLE = "1.3.3"\n'})
    assert story(repo.default()) == [("1.2.8", "2026-01-01"), ("1.3.3", "2026-03-01")]


def test_a_constant_that_moves_to_another_language(repo):
    repo.commit("2026-01-01", {"Makefile": "A = 1\nRUNC_VERSION = v1.2.8\n"})
    repo.commit("2026-02-01", {"Makefile": "A = 1\n", "v.yaml": "runc:\n  version: v1.2.8\n"})
    assert story(repo.default()) == [("v1.2.8", "2026-01-01")]


def test_a_reverted_removal_is_no_bump(repo):
    repo.commit("2025-01-01", runc("v1.2.8"))
    repo.commit("2026-01-01", {"Dockerfile": None})
    repo.commit("2026-01-02", runc("v1.2.8"))
    assert story(repo.default()) == [("v1.2.8", "2025-01-01")]


def test_a_merge_is_dated_when_it_lands(repo):
    repo.commit("2026-01-01", runc("v1.2.8"))
    repo.git("switch", "-c", "bump")
    repo.commit("2026-02-01", runc("v1.3.3"))
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "bump", "-m", "Merge", date="2026-03-01")
    assert str(repo.default().since) == "2026-03-01"
    assert only_default(scan(str(repo.path), as_of=datetime.date(2026, 2, 15))).version == "1.2.8"


def test_a_submodule(repo):
    def listing(path):
        url = "git@github.com:firecracker-microvm/firecracker.git"
        return {".gitmodules": f'[submodule "x"]\n\tpath = {path}\n\turl = {url}\n'}

    repo.commit("2022-01-01", listing("vmm"), submodules={"vmm": "ab12" * 10})
    repo.commit("2022-05-24", {}, submodules={"vmm": FIRECRACKER_1_1_0})
    repo.git("update-index", "--force-remove", "vmm")
    repo.commit("2023-01-01", listing("vendor/vmm"), submodules={"vendor/vmm": FIRECRACKER_1_1_0})
    pin = repo.default()
    assert (pin.version, pin.file, pin.line, pin.age_days) == ("1.1.0", "vendor/vmm", None, 1551)
    assert [period.version for period in pin.history] == [None, "1.1.0"]


def test_rev_and_as_of(repo):
    repo.commit("2026-01-01", runc("v1.2.8"))
    repo.git("tag", "-a", "first", "-m", "First")
    repo.commit("2026-03-01", runc("v1.3.3"))
    path = str(repo.path)
    assert only_default(scan(path, "first")).version == "1.2.8"
    assert only_default(scan(path, as_of=datetime.date(2026, 3, 1))).age_days == 0
    early = scan(path, "main", datetime.date(2026, 2, 1))
    assert (only_default(early).age_days, len(early.notes)) == (None, 1)
    with pytest.raises(FumehoodError, match="history starts on 2026-01-01"):
        scan(path, as_of=datetime.date(2025, 1, 1))
    for rev in ("nothing", "--all", "main\nmain", ""):
        with pytest.raises(FumehoodError, match="not a commit"):
            scan(path, rev)


@pytest.mark.parametrize(("depth", "since"), [(1, None), (2, None), (3, "2026-02-01")])
def test_a_shallow_clone_dates_only_what_it_can_see(repo, tmp_path, depth, since):
    repo.commit("2025-12-01", {"a": "1"})
    repo.commit("2026-01-01", runc("v1.2.8"))
    repo.commit("2026-02-01", runc("v1.3.3"))
    repo.commit("2026-03-01", {"a": "2"})
    repo.git("clone", "--bare", f"--depth={depth}", repo.path.as_uri(), tmp_path / "shallow")
    document = scan(str(tmp_path / "shallow"))
    pin = only_default(document)
    assert (pin.version, pin.since and str(pin.since)) == ("1.3.3", since)
    assert "shallow" in document.notes[0]


def test_a_missing_revision_leaves_the_date_unknown(repo):
    repo.commit("2026-01-01", runc("v1.2.8"))
    blob = repo.git("rev-parse", "HEAD:Dockerfile")
    repo.commit("2026-02-01", runc("v1.2.8", name="RUNC_TAG"))
    (repo.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert repo.default().since is None


def test_a_checkout_is_read_as_it_stands(repo):
    repo.commit("2026-01-01", runc("v1.2.8") | {".gitignore": "out/\n"})
    write(repo.path, runc("v1.3.3") | {"new.sh": "DENO_VERSION=2.1.2", "out/a.sh": "CRUN_TAG=1.20"})
    pins = scan(str(repo.path)).pins
    assert [(pin.version, pin.since) for pin in pins] == [("2.1.2", None), ("1.3.3", None)]
    assert all("not committed" in pin.note for pin in pins)


def test_a_subfolder_a_worktree_and_sha256(tmp_path):
    repo = Repo(tmp_path / "repo", "--object-format=sha256")
    repo.commit("2026-01-01", runc("v1.2.8") | {"sub/a.sh": "DENO_VERSION=2.1.2"})
    repo.git("worktree", "add", tmp_path / "tree")
    pin = only_default(scan(str(tmp_path / "tree/sub")))
    assert (pin.file, str(pin.since)) == ("sub/a.sh", "2026-01-01")


def test_a_submodule_in_a_sha256_repository_is_not_dropped(tmp_path):
    repo = Repo(tmp_path / "repo", "--object-format=sha256")
    repo.commit("2026-01-01", {}, submodules={"runc": "ab12" * 16})
    pin = repo.default()
    assert (pin.engine, pin.resolution, str(pin.since)) == ("runc", "unresolved", "2026-01-01")


def test_an_uncommitted_folder_inside_a_repository_has_no_history(repo):
    repo.commit("2026-01-01", {".gitignore": "download/\n"})
    document = scan(str(write(repo.path / "download", runc("v1.2.8"))))
    assert (document.commit, only_default(document).file) == (None, "Dockerfile")


def test_work_grows_no_faster_than_the_history(tmp_path, monkeypatch):
    calls = []
    for method in ("read", "_git"):
        real = getattr(Repository, method)
        monkeypatch.setattr(
            Repository, method, lambda *a, real=real, **k: calls.append(real) or real(*a, **k)
        )

    def cost(commits):
        repo = Repo(tmp_path / str(commits), "--bare")
        stream = ""
        for n in range(commits):
            text = f"# {n}\nARG RUNC_VERSION=v1.2.{n // 10}\n"
            stream += f"commit refs/heads/main\ncommitter D <d@example.org> {10**9 + n} +0000\n"
            stream += f"data 0\nM 100644 inline Dockerfile\ndata {len(text)}\n{text}\n"
        repo.git("fast-import", stdin=stream.encode())
        calls.clear()
        assert len(only_default(scan(str(repo.path), as_of=DAY)).history) == commits // 10
        return len(calls)

    assert cost(500) <= 10 * cost(50)
