"""What the harness relies on in every backend. Subclass it, and give it a `backend` fixture."""

import secrets
import threading

import pytest

from fumehood.backends.interface import SETTINGS, Mount, Program, Spec
from tests.backends.engines import all_end, engine_state, looked_up, running
from tests.waiting import PATIENCE, wait_until

RUST = """
fn main() {
    let argument = std::env::args().nth(1).unwrap();
    println!("{argument}");
    if argument.starts_with("stay") {
        std::thread::sleep(std::time::Duration::from_secs(300));
    }
    eprintln!("on stderr");
    std::process::exit(7);
}
"""
ECHO = {
    "python": "import sys; print(ARGUMENT); print('on stderr', file=sys.stderr); sys.exit(7)",
    "plain-python": "print(ARGUMENT)\nraise ValueError('on stderr')",
    "javascript": "console.log(ARGUMENT); console.error('on stderr'); throw new Error('the end');",
    "rust": RUST,
}
STAY = {
    "python": "import time; print('here', flush=True); time.sleep(300)",
    "plain-python": "import time\nprint('here', flush=True)\nfor _ in range(60): time.sleep(5)",
    "javascript": "console.log('here'); setTimeout(() => {}, 300000);",
    "rust": RUST,
}
COPY = {
    "python": """
source, *targets = ARGUMENT.split()
text = open(source).read()
for target in targets:
    try:
        with open(target, "w") as file:
            file.write(text)
    except OSError:
        print("refused")
""",
    "javascript": """
import("node:fs").then((fs) => {
  const [source, ...targets] = ARGUMENT.split(" ");
  for (const target of targets) {
    const text = fs.readFileSync(source, "utf8");
    try { fs.writeFileSync(target, text); } catch { console.log("refused"); }
  }
});
""",
}
COPY["plain-python"] = COPY["python"]
# These embed the guest, and learn only that it raised an exception.
INTERPRETERS = ("pyodide", "eryx")
AWKWARD = 'it\'s "quoted" $HOME `id` \\n ! %s {argv} é 日本\tand\n-x a second line'


def program(backend, sources, argument=""):
    made = Program(backend.language, sources[backend.language], argument)
    backend.prepare(made)
    return made


class Conformance:
    @pytest.fixture(autouse=True)
    def _leaves_nothing(self, backend, tmp_path, monkeypatch):
        program(backend, ECHO)
        folder = tmp_path / "current"
        folder.mkdir()
        monkeypatch.chdir(folder)
        before, threads = engine_state(backend.name), set(threading.enumerate())
        yield
        assert not (left := engine_state(backend.name) - before), left
        assert list(folder.iterdir()) == []
        assert {each for each in threading.enumerate() if not each.daemon} <= threads

    def test_describes_itself(self, backend):
        assert backend.missing() is None
        assert backend.name and backend.summary and backend.engine().name
        assert not (backend.engine().version or "").startswith("v")
        assert backend.profiles in (("default",), ("default", "hardened"))
        assert backend.supports <= SETTINGS

    def test_each_profile_runs_a_program_faithfully(self, backend):
        commands = set()
        for profile in backend.profiles:
            argument = f"{secrets.token_hex(8)} {AWKWARD} {'x' * 30_000}"
            echo, streamed = program(backend, ECHO, argument), []
            with backend.create(Spec(profile)) as sandbox:
                outcome = sandbox.run(echo, streamed.append)
            assert outcome.stdout == b"".join(streamed) == argument.encode() + b"\n"
            assert b"on stderr" in outcome.stderr
            has_status = backend.language in ("python", "rust") and backend.name not in INTERPRETERS
            assert outcome.exit_code == (7 if has_status else 1)
            assert sandbox.command and argument[:16] not in sandbox.command
            commands.add(sandbox.command)
        assert len(commands) == len(backend.profiles)

    def test_kill_ends_one_sandbox_and_spares_its_neighbour(self, backend):
        stay = [program(backend, STAY, f"stay {number}") for number in range(2)]
        with (
            backend.create(Spec()) as first,
            backend.create(Spec()) as second,
            running(first, stay[0]) as first_run,
            running(second, stay[1]) as second_run,
        ):
            doomed, spared = looked_up(first.processes()), looked_up(second.processes())
            assert not {each.pid for each in doomed} & {each.pid for each in spared}
            assert doomed or backend.remote or backend.stand_in

            first.kill()
            first_run.join(PATIENCE)
            assert not first_run.is_alive() and all_end(doomed)
            assert second_run.is_alive()
            first.kill()
            first.close()
            assert first.processes() == []
        assert all_end(spared)

    @pytest.mark.parametrize("delay", [0, 0.03, 0.15])
    def test_a_sandbox_can_be_killed_as_it_starts(self, backend, delay):
        stay = program(backend, STAY, "stay")
        with backend.create(Spec()) as sandbox:
            killer = threading.Timer(delay, sandbox.kill)
            killer.start()
            assert sandbox.run(stay).exit_code != 0
            killer.join()
        assert wait_until(lambda: not sandbox.processes())

    def test_a_sandbox_can_be_killed_by_its_listener(self, backend):
        stay = program(backend, STAY, "stay")
        with backend.create(Spec()) as sandbox:
            outcome = sandbox.run(stay, lambda _: sandbox.kill())
        assert outcome.stdout and outcome.exit_code != 0
        assert wait_until(lambda: not sandbox.processes())

    def test_a_sandbox_that_never_ran_closes(self, backend):
        with backend.create(Spec()) as sandbox:
            sandbox.close()
        assert wait_until(lambda: not sandbox.processes())

    def test_a_live_sandbox_takes_further_runs(self, backend):
        if not backend.sessions:
            pytest.skip("optional: the product has no live sandboxes")
        with backend.create(Spec(live=True)) as sandbox:
            for word in ("first", "second"):
                assert sandbox.run(program(backend, ECHO, word)).stdout.decode() == f"{word}\n"
            if backend.language == "python":
                write = Program("python", "open('/tmp/kept', 'w').write(ARGUMENT)", word)
                assert sandbox.run(write).exit_code == 0
                read = Program("python", "import os; print(os.path.getsize('/tmp/kept'))")
                assert sandbox.run(read).stdout == b"6\n"
            processes = looked_up(sandbox.processes())
        if backend.name == "fumehood-reuse":  # Its worker waits for the next sandbox until then.
            backend.close()
        assert backend.name == "fumehood-daemon" or all_end(processes)

    def test_mounts_are_read_only_unless_writable(self, backend, tmp_path):
        if "mounts" not in backend.supports or backend.control:
            pytest.skip("optional: the product has no mounts")
        if backend.name == "pyodide":
            pytest.skip("optional: the product has no read-only mounts")
        if backend.name == "fumehood-js":
            pytest.skip("optional: its runtime has no node:fs")
        # By default these two may write anywhere in /tmp.
        for profile in ["hardened"] if backend.name in ("sandlock", "nono") else backend.profiles:
            given, kept = tmp_path / f"{profile}-in", tmp_path / f"{profile}-out"
            given.mkdir()
            kept.mkdir()
            (given / "source").write_text(canary := secrets.token_hex(8))
            inside, outside = backend.guest_path(str(given)), backend.guest_path(str(kept))
            copy = program(backend, COPY, f"{inside}/source {inside}/copy {outside}/copy")
            mounts = (Mount(str(given)), Mount(str(kept), writable=True))
            with backend.create(Spec(profile, mounts=mounts)) as sandbox:
                outcome = sandbox.run(copy)
            assert outcome.stdout == b"refused\n", outcome
            assert (kept / "copy").read_text() == canary
            assert not (given / "copy").exists()
