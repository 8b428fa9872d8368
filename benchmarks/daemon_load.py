"""Four users share a daemon of our own on loopback, and one of them is hostile.

Quiet and hostile spells alternate, so that a change in the machine's load touches both. Exits 1 if
an answer is wrong or crossed, a health check fails, or the 95th percentile of an honest user, or of
a spell, is over three times its quiet figure.
"""

import argparse
import json
import math
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
from daemon_leaks import HONEST
from hostile_user import CLIENTS

from fumehood import FumehoodError, Result, client
from fumehood._base import proc
from fumehood.backends.ours.daemon import Daemon
from fumehood.server import tokens_file

HONEST_USERS = ("alice", "bob", "carol")
MOST_SLOWDOWN = 3
MEAN_PAUSE = 0.06
HEALTH_SECONDS = 5
# All at once, the attacks use up each other's share. So each kind also gets a spell of its own.
SPELLS = {
    "requests": ["spinners", "many_runs", "others_ids", "sessions", "idle_connections"],
    "outputs": ["spinners", "memory", "floods", "slow_readers"],
    "bodies": ["spinners", "big_bodies"],
    "all": list(CLIENTS),
}


class Honest:
    """Takes turns at a fresh run, a streamed one, a run in a session and one that calls a tool."""

    def __init__(self, name: str, url: str, token: str, stack: ExitStack) -> None:
        self.name, self._where = name, {"url": url, "token": token}
        self._nonce, self._turn, self._count = "", 0, 0
        where: dict[str, Any] = self._where
        self._box = stack.enter_context(
            client.Sandbox(tools={"mine": lambda: self._nonce}, **where)
        )
        self._box.run(f"mine, count = {name!r}, 0")
        self._api = stack.enter_context(_api(url, token))
        (session,) = self._paths("sessions")
        self._api.post(f"{session}/snapshots").raise_for_status()
        self.paths = self.owned()

    def owned(self) -> list[str]:
        return self._paths("sessions") + self._paths("snapshots")

    def ask(self) -> str | None:
        """What was wrong with the answer, if anything."""
        self._nonce = nonce = f"{self.name}-{secrets.token_hex(16)}"
        self._turn += 1
        where: dict[str, Any] = self._where
        heard: list[bytes] = []
        expected: object = nonce[::-1]
        result: Result
        if self._turn % 4 == 0:
            result = client.run(HONEST, inputs={"nonce": nonce}, **where)
        elif self._turn % 4 == 1:
            listen = {"on_output": lambda _, data: heard.append(data)}
            result = client.run(HONEST, inputs={"nonce": nonce}, **listen, **where)
            if b"".join(heard) != result.stdout_bytes:
                return f"the stream for {nonce} was {heard!r:.200}"
        else:
            source = "nonce" if self._turn % 4 == 2 else "call_tool('mine')"
            code = f"print({source})\ncount += 1\n[mine, count]"
            result = self._box.run(code, inputs={"nonce": nonce})
            self._count += 1
            expected = [self.name, self._count]
        right = (result.stdout, result.stderr, result.value) == (f"{nonce}\n", "", expected)
        return None if right else f"for {nonce}: {result!r:.400}"

    def _paths(self, kind: str) -> list[str]:
        return [f"/v1/{kind}/{each['id']}" for each in self._api.get(f"/v1/{kind}").json()[kind]]


class Bench:
    def __init__(self, daemon: Daemon, tokens: dict[str, str], stack: ExitStack) -> None:
        self._daemon, self._hostile_token = daemon, tokens["mallory"]
        self._hostile_api = stack.enter_context(_api(daemon.url, self._hostile_token))
        self._stranger = stack.enter_context(httpx.Client(trust_env=False, timeout=HEALTH_SECONDS))
        self.honest = [Honest(name, daemon.url, tokens[name], stack) for name in HONEST_USERS]
        # By spell and client.
        self.seconds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self.wrong: list[str] = []
        self.attacks: Counter[str] = Counter()
        self.slowest_upload = 0.0

    def spell(self, kind: str, seconds: float) -> None:
        end = time.monotonic() + seconds

        def keep_on(name: str, ask: Callable[[], str | None]) -> None:
            pauses = random.Random(name)
            while time.monotonic() < end or not self.seconds[kind, name]:
                time.sleep(pauses.uniform(0, 2 * MEAN_PAUSE))
                start = time.perf_counter()
                try:
                    problem = ask()
                except (FumehoodError, httpx.HTTPError) as error:
                    problem = repr(error)
                self.seconds[kind, name].append(time.perf_counter() - start)
                self.wrong += [f"{name}: {problem}"] if problem else []

        clients = {each.name: each.ask for each in self.honest} | {"/health": self._health}
        with ThreadPoolExecutor(len(clients)) as threads:
            list(threads.map(keep_on, clients, clients.values()))

    @contextmanager
    def under_attack(self, attacks: list[str]) -> Iterator[None]:
        target = {
            "port": httpx.URL(self._daemon.url).port,
            "token": self._hostile_token,
            "theirs": [path for each in self.honest for path in each.paths],
            "attacks": attacks,
        }
        command = [sys.executable, Path(__file__).with_name("hostile_user.py")]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as hostile:
            assert hostile.stdin
            assert hostile.stdout
            print(json.dumps(target), file=hostile.stdin, flush=True)
            hostile.stdout.readline()
            print("go", file=hostile.stdin, flush=True)
            yield
            hostile.stdin.close()
            report = json.loads(hostile.stdout.read())
        self.attacks += report["checked"]
        self.wrong += report["wrong"]
        self.slowest_upload = max(self.slowest_upload, report["slowest_upload"])
        self._clear_up()

    def _clear_up(self) -> None:
        """So that the next quiet spell is quiet."""
        theirs = {path for each in self.honest for path in each.paths}
        # The requests that it hung up on count against its share until the daemon has noticed.
        while (listed := self._hostile_api.get("/v1/sessions")).status_code == 429:
            time.sleep(0.1)
        for session in listed.json()["sessions"]:
            if (path := f"/v1/sessions/{session['id']}") in theirs:
                self.wrong.append(f"the hostile user's list has {path}")
            self._hostile_api.delete(path)
        time.sleep(2)

    def _health(self) -> str | None:
        status = self._stranger.get(f"{self._daemon.url}/health").status_code
        return None if status == 200 else f"status {status}"


def _api(url: str, token: str) -> httpx.Client:
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120)


def percentile(seconds: list[float], rank: float) -> float:
    """In milliseconds, by the nearest rank."""
    return sorted(seconds)[math.ceil(rank / 100 * len(seconds)) - 1] * 1000


def measure(spells: list[str], seconds: float) -> tuple[Bench, int]:
    """Also returns the daemon's peak memory in bytes."""
    with ExitStack() as stack:
        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/tokens.toml"
        tokens = {name: tokens_file.add(path, name) for name in (*HONEST_USERS, "mallory")}
        arguments = ["serve", "--port", "0", "--tokens", path, "--timeout", "120"]
        daemon = stack.enter_context(Daemon(arguments))
        greeting = daemon.errors()
        bench = Bench(daemon, tokens, stack)
        bench.spell("warming", min(seconds, 1))
        for spell in spells:
            bench.spell("quiet", seconds / 3)
            with bench.under_attack(SPELLS[spell]):
                bench.spell(spell, seconds)
        for each in bench.honest:
            if each.owned() != each.paths:
                bench.wrong.append(f"{each.name} had {each.paths}, and has {each.owned()}")
        if errors := daemon.errors().removeprefix(greeting):
            bench.wrong.append(f"the daemon's log: {errors[:1000]}")
        return bench, proc.numbers(f"/proc/{daemon.process.pid}/status")["VmHWM"] << 10


def show_row(bench: Bench, label: str, spells: list[str], clients: Sequence[str]) -> float:
    """Returns the ratio of the two 95th percentiles."""
    quiet = [each for name in clients for each in bench.seconds["quiet", name]]
    hostile = [each for name in clients for spell in spells for each in bench.seconds[spell, name]]
    row = f"{label:12}"
    for seconds, ranks in ((quiet, (50, 95)), (hostile, (50, 95, 100))):
        row += f"{len(seconds):8}" + "".join(f"{percentile(seconds, n):8.1f}" for n in ranks)
    ratio = percentile(hostile, 95) / percentile(quiet, 95)
    print(f"{row}{ratio:8.2f}")
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # The hostile user is slowed so much that its large bodies and floods take this long to answer.
    parser.add_argument("--seconds", type=float, default=45, help="of each hostile spell")
    parser.add_argument("--spell", action="append", choices=SPELLS, help="only these")
    parser.add_argument("--untimed", action="store_true", help="judge the answers alone")
    flags = parser.parse_args()
    if not 0 < flags.seconds <= 3600:
        parser.error("a spell lasts up to 3600 seconds")
    spells = flags.spell or list(SPELLS)
    bench, peak = measure(spells, flags.seconds)
    print(f"{'':12}{'quiet, ms':>24}{'hostile, ms':>32}")
    columns = ("count", "median", "p95", "count", "median", "p95", "worst", "ratio")
    print(" " * 12 + "".join(f"{each:>8}" for each in columns))
    ratios = [show_row(bench, name, spells, [name]) for name in HONEST_USERS]
    ratios += [show_row(bench, f"in {spell}", [spell], HONEST_USERS) for spell in spells]
    show_row(bench, "/health", spells, ["/health"])
    print("the hostile user's answers:", ", ".join(f"{n} {k}" for k, n in bench.attacks.items()))
    if bench.slowest_upload:
        print(f"its slowest upload was answered or refused in {bench.slowest_upload:.1f} s")
    print(f"the daemon's peak memory: {peak / 10**6:.0f} MB")
    findings = [(not bench.wrong, f"{len(bench.wrong)} wrong or crossed {bench.wrong[:3] or ''}")]
    if not flags.untimed:
        missing = {name for spell in spells for name in SPELLS[spell] if not bench.attacks[name]}
        worst = max(ratios)
        findings += [
            (not missing, f"attacks that got no answer in time: {', '.join(missing) or 'none'}"),
            (worst <= MOST_SLOWDOWN, f"p95 is {worst:.2f} times quiet, of {MOST_SLOWDOWN} allowed"),
        ]
    for held, words in findings:
        print("ok    " if held else "FAILED", words)
    return 0 if all(held for held, _ in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
