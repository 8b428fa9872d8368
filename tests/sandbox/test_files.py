import errno
import os

import pytest

from fumehood import FileError, Policy, Sandbox, SandboxError, run
from tests.sandbox.support import escaped, needs_namespaces, workers_descriptor


@pytest.fixture
def host(tmp_path):
    for name in ("data", "out", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "data" / "in.txt").write_text("input")
    (tmp_path / "outside" / "canary").write_text("canary")
    for name in ("data", "out"):
        (tmp_path / name / "relative").symlink_to("../outside")
        (tmp_path / name / "absolute").symlink_to(tmp_path / "outside" / "canary")
    return tmp_path


@pytest.fixture
def box(host):
    with Sandbox(Policy(mounts=[f"{host}/data:/data", f"{host}/out:/out:rw"])) as each:
        yield each


def test_by_default_the_guest_sees_no_host_file_or_variable(host, monkeypatch):
    monkeypatch.setenv("HOST_CANARY", "1")
    assert "FileNotFoundError" in run(f"open('{host}/outside/canary')").stderr
    assert run("import os; os.listdir('/tmp')").value == []
    env = run("import os; dict(os.environ)", Policy(env={"GIVEN": "é"})).value
    assert env["GIVEN"] == "é"
    assert "HOST_CANARY" not in env


def test_mounts_can_be_read_and_a_writable_one_written(box, host):
    assert box.run("with open('/out/copy', 'w') as f: f.write(open('/data/in.txt').read())").ok
    assert (host / "out" / "copy").read_text() == "input"


@pytest.mark.parametrize(
    "code",
    [
        "open('/data/in.txt', 'w')",
        "open('/data/new', 'w')",
        "os.truncate('/data/in.txt', 0)",
        "os.unlink('/data/in.txt')",
        "os.mkdir('/data/new')",
        "os.utime('/data/in.txt', (0, 0))",
        "os.rename('/data/in.txt', '/out/moved')",
        "os.link('/data/in.txt', '/out/linked')",
    ],
)
def test_a_read_only_mount_cannot_be_changed(box, host, code):
    before = (host / "data" / "in.txt").stat()
    assert box.run(f"import os\ntry: {code}\nexcept OSError: print('no')").stdout == "no\n"
    assert (host / "data" / "in.txt").stat() == before
    assert not (host / "data" / "new").exists()


WAYS_OUT = [
    *(f"/{top}/{rest}" for top in ("data", "out") for rest in ("../outside/canary", "absolute")),
    *(
        "/data/relative/canary",
        "/out/relative/canary",
        "/out/relative/new",
        "/tmp/..{}/outside/canary",
    ),
]


@pytest.mark.parametrize("path", WAYS_OUT)
def test_the_guest_finds_no_way_out_by_dots_or_links(box, host, path):
    for mode in ("r", "w"):
        code = f"try: open({path.format(host)!r}, {mode!r})\nexcept OSError: print('no')"
        assert box.run(code).stdout == "no\n"
    assert [file.read_text() for file in (host / "outside").iterdir()] == ["canary"]


def test_the_guest_cannot_leave_a_link_for_the_host_to_follow(box, host):
    assert not box.run("import os; os.symlink('../outside', '/out/planted')").ok
    assert not (host / "out" / "planted").is_symlink()


@pytest.mark.parametrize("path", [*WAYS_OUT, "/unmounted/canary", "a\0b"])
def test_the_host_follows_no_link_when_it_gets_or_puts_a_file(box, host, path):
    path = path.format(host)
    with pytest.raises(FileError):
        box.get_file(path)
    if path == "/out/absolute":
        box.put_file(path, "replaces the link itself")
    else:
        with pytest.raises(FileError):
            box.put_file(path, "changed")
    assert [file.read_text() for file in (host / "outside").iterdir()] == ["canary"]


def test_a_listing_follows_no_link(box):
    assert box.list_files("/data") == ["/data/in.txt"]
    with pytest.raises(FileError):
        box.list_files("/data/relative")


def test_the_host_is_safe_from_what_a_worker_plants_in_tmp(host):
    box = escaped(without=("seccomp", "landlock"))
    code = "import os; os.symlink(to, 'link', dir_fd=tmp); os.mkfifo('fifo', dir_fd=tmp)"
    assert box.run(code, inputs={"to": f"{host}/outside", "tmp": workers_descriptor(box)}).ok
    assert box.list_files() == []
    for path in ("link/canary", "fifo"):
        with pytest.raises(FileError):
            box.get_file(path)


def test_putting_writes_through_no_hard_link_and_to_no_read_only_mount(box, host):
    os.link(host / "outside" / "canary", host / "out" / "hard")
    box.put_file("/out/hard", "changed")
    assert (host / "outside" / "canary").read_text() == "canary"
    with pytest.raises(FileError, match="read-only"):
        box.put_file("/data/new", "")


def test_a_mount_that_has_become_a_link_is_refused(host):
    policy = Policy(mounts=f"{host}/data:/data")
    (host / "data").rename(host / "moved")
    (host / "data").symlink_to("outside")
    with pytest.raises(SandboxError, match="has become a link"):
        Sandbox(policy)


def test_ten_megabytes_go_in_and_binary_files_come_out():
    data = os.urandom(10 << 20)
    with Sandbox() as box:
        box.put_file("deep/er/in.bin", data)
        code = "with open('out.bin', 'wb') as f: f.write(open('deep/er/in.bin', 'rb').read()[::-1])"
        assert box.run(code).ok
        assert box.get_file("/tmp/out.bin") == data[::-1]
        assert box.list_files() == ["/tmp/deep/er/in.bin", "/tmp/out.bin"]
    with pytest.raises(SandboxError, match="closed"):
        box.get_file("out.bin")


def test_files_outlive_a_run_that_was_stopped():
    box = Sandbox(Policy(output=1))
    assert not box.run("open('kept', 'wb', 0).write(b'a'); print('too much')").session_alive
    assert box.get_file("kept") == b"a"


@needs_namespaces
def test_a_failed_put_keeps_the_old_file_and_leaves_nothing():
    box = Sandbox(Policy(disk="1M"))
    box.put_file("a", bytes(600_000))
    for size, number in ((600_001, errno.ENOSPC), (2 << 20, errno.EFBIG)):
        with pytest.raises(FileError) as caught:
            box.put_file("a", bytes(size))
        assert caught.value.errno == number
    assert box.list_files() == ["/tmp/a"]
    assert len(box.get_file("a")) == 600_000


def test_collecting_is_bounded_in_size_and_depth(box, host):
    with open(host / "data" / "sparse", "wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(FileError, match="over the limit disk"):
        box.get_file("/data/sparse")
    box.run("import os; os.makedirs('a/' * 80)")
    with pytest.raises(FileError, match="64 folders deep"):
        box.list_files()


@needs_namespaces
@pytest.mark.parametrize("name", ["é", "\udcc3\udca9"], ids=["text", "escaped bytes"])
def test_a_hidden_file_is_hidden_in_each_spelling_of_its_name(tmp_path, name):
    (tmp_path / "é").write_text("kept")
    with Sandbox(Policy(workspace=tmp_path, hide=["é"])) as box:
        path = f"{box.policy.workspace}/{name}"
        with pytest.raises(FileError, match="hides it"):
            box.get_file(path)
        with pytest.raises(FileError, match="hides it"):
            box.put_file(path, "changed")
