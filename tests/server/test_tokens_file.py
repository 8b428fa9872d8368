import os
from pathlib import Path

import pytest

from fumehood import FumehoodError, Policy
from fumehood.cli import main
from fumehood.sandbox.policy.limits import ALL_LIMITS
from fumehood.sandbox.policy.model import KEYS
from fumehood.server import ceiling, tokens_file
from fumehood.server.capacity import Capacity
from fumehood.server.refusal import Refusal
from fumehood.server.team import Team

FROZEN = (Path(__file__).parent / "frozen" / "tokens-1.toml").read_text()
OPERATORS = Policy(allow_hosts=["*.example.org"], tools=["lookup", "wipe"], allow_native=True)
DIGEST = "a" * 64


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tokens.toml"


@pytest.mark.parametrize("saved", [FROZEN, "\ufeff" + FROZEN.replace("\n", "\r\n")])
def test_the_frozen_sample_opens_whole(path, saved):
    path.write_bytes(saved.encode())
    team = Team(str(path), OPERATORS, Capacity())
    alice, bob = team.user_of(b"alice"), team.user_of(b"bob@example.org")
    assert (alice.name, alice.share.runs, alice.sees_metrics) == ("alice", 24, True)
    assert (bob.share.runs, bob.share.body, bob.sees_metrics) == (8, Capacity.body, False)
    assert (bob.ceiling.timeout, bob.ceiling.memory) == (5, 128 << 20)
    assert [rule.host for rule in bob.ceiling.allow_hosts] == ["api.example.org"]
    assert [rule.name for rule in bob.ceiling.tools] == ["lookup"]
    assert bob.ceiling.env == {"TEAM": "search"}
    assert [alice.ceiling.allow_native, bob.ceiling.allow_native] == [True, False]
    assert team.user_of(b"carol") is None


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("share = 0", "line 4: users.a.share: expected a weight"),
        ("share = nan", "expected a weight"),
        ("shar = 1", "users.a.shar: unknown key"),
        ("policy.timeout = 31", "users.a.policy.timeout: 31 s is above the ceiling"),
        ("policy.memory = 'lots'", "users.a.policy.memory"),
        ("policy.mounts = ['/etc']", "users.a.policy.mounts: '/etc' is not granted"),
        ("policy.mounts = [1]", "expected text"),
        ("policy.tools = ['other']", "'other' is not granted"),
        ("policy.allow_hosts = ['example.com']", "is not granted"),
        ("policy.event_log = 'x'", "unknown key"),
        (f"[users.b]\ntoken_sha256 = '{DIGEST.upper()}'", "a has the same token"),
        (f"[users.A]\ntoken_sha256 = '{'b' * 64}'", "a has the same name"),
        ("[users.b]\ntoken_sha256 = 'pasted-token'", "64 hexadecimal digits of a token's hash$"),
        ("[users.b]", "token_sha256 is missing"),
        ("[users.'b c']", "a user's name"),
    ],
)
def test_a_mistake_is_named(path, lines, problem):
    path.write_text(f"schema = 1\n[users.a]\ntoken_sha256 = '{DIGEST}'\n{lines}")
    with pytest.raises(FumehoodError, match=problem):
        Team(str(path), OPERATORS, Capacity())


def test_a_later_version_and_a_file_that_anyone_can_write_are_refused(path):
    path.write_text("schema = 2\nother = 1")
    with pytest.raises(FumehoodError, match="Upgrade"):
        tokens_file.load(str(path))
    path.chmod(0o666)
    with pytest.raises(FumehoodError, match="anyone can add a user"):
        tokens_file.load(str(path))


def test_the_command_stores_only_a_hash_and_keeps_the_rest_of_the_file(path, capsys):
    def token(*words):
        return main(["token", *words, "--tokens", str(path)]), capsys.readouterr().out.strip()

    _, first = token("add", "a.b", "--share", "3")
    assert os.stat(path).st_mode & 0o777 == 0o600
    assert first not in path.read_text()
    path.write_text(f"{path.read_text()}# On leave.\n")
    path.chmod(0o640)
    assert token("add", "A.B") == (2, "")
    _, second = token("add", "a.b", "--replace")
    token("add", "carol")
    team = Team(str(path), Policy(), Capacity())
    assert (team.user_of(first.encode()), team.user_of(second.encode()).name) == (None, "a.b")
    assert token("list") == (0, "a.b    share 3 (75%)\ncarol  share 1 (25%)")
    assert [token("revoke", name)[0] for name in ("a.b", "nobody")] == [0, 2]
    assert team.user_of(second.encode()) is None
    assert "# On leave." in path.read_text()
    assert os.stat(path).st_mode & 0o777 == 0o640


def test_a_key_that_the_ceiling_cannot_compare_is_refused():
    compared = {*ALL_LIMITS, "recover", "mounts", "allow_hosts", "tools", "packages", "env"}
    for key in {*KEYS, "from_a_later_version"} - compared - set(ceiling._READERS):
        with pytest.raises(Refusal, match="only the operator"):
            ceiling.narrow(OPERATORS, {key: True})


def test_everyone_gets_at_least_one_of_what_there_is():
    part = Capacity(runs=4, queue=0, sessions=98).part(1 / 49)
    assert (part.runs, part.queue, part.sessions, part.idle_timeout) == (1, 0, 2, 1800)
