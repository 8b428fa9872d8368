"""A worker's memory holds no secret and no value of the host's environment."""

import os

import pytest

from tests.sandbox.servers import web_server
from tests.sandbox.support import COMMAND, descendants
from tests.sandbox.users import script

POLICY = """
allow_hosts = ["{host}"]
secrets.FROM_ENV.hosts = ["{host}"]
secrets.FROM_FILE = {{ hosts = ["{host}"], header = "X-Key", from_file = "key" }}
"""
# It uses both secrets, gets them echoed, and then waits to be scanned.
GUEST = """
import os, urllib.request as web
headers = {{"Authorization": os.environ["FROM_ENV"], "X-Key": os.environ["FROM_FILE"]}}
echo = web.urlopen(web.Request("{url}", headers=headers)).read()
control = "{control}"[::-1]
print("ready")
input()
"""
API = """
import sys
kept_by_the_caller = open("private").read()
def show(stream, data): os.write(1, data)
with {} as box:
    box.run(open("guest.py").read(), stdin=sys.stdin, on_output=show)
"""
CALLERS = {
    "cli": [*COMMAND, "run", "--policy", "policy.toml", "guest.py"],
    "api": script(API.format("Sandbox(Policy.load('policy.toml'))")),
    "pool": script(API.format("Pool(Policy.load('policy.toml'), size=1).sandbox()")),
}


def found_in_memory(pid, canaries):
    """The names of the canaries in any readable page, as bytes or as a Python string's."""
    found = set()
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for span, rights, *rest in map(str.split, maps.readlines()):
            start, end = (int(address, 16) for address in span.split("-"))
            if rights[0] == "r" and not rest[-1].startswith(("[vvar", "[vsyscall")):
                data = os.pread(memory.fileno(), end - start, start)
                found |= {name for name, value in canaries.items() if value.encode() in data}
    return found


@pytest.mark.parametrize("caller", CALLERS)
def test_a_workers_memory_holds_no_secret_or_environment_value(ordinary_user, caller):
    names = ("FROM_ENV", "UNRELATED", "from file", "private", "control")
    canaries = {name: os.urandom(16).hex() for name in names}
    user = ordinary_user
    with web_server() as server:
        server.routes["/"] = lambda request: request.reply(str(request.headers).encode())
        user.write("policy.toml", POLICY.format(host=server.host))
        user.write("guest.py", GUEST.format(url=server.url, control=canaries["control"][::-1]))
        user.write("key", canaries["from file"])
        user.write("private", canaries["private"])
        env = {name: canaries[name] for name in names[:2]}
        with user.start(CALLERS[caller], env=env, stdin=-1) as process:
            assert process.stdout.readline() == "ready\n"
            fork_parent, *workers = descendants(process.pid)
            assert found_in_memory(fork_parent, canaries) == set()
            assert found_in_memory(workers[0], canaries) == {"control"}
            assert found_in_memory(process.pid, canaries) >= {"FROM_ENV", "UNRELATED", "from file"}
    assert server.seen[0].headers["Authorization"] == canaries["FROM_ENV"]
    assert server.seen[0].headers["X-Key"] == canaries["from file"]


@pytest.mark.parametrize(
    "rule", ['secrets.KEY.hosts = ["example.com"]', 'tools.name.function = "os:getcwd"']
)
def test_a_command_with_a_secret_or_a_tool_does_not_fork_itself(ordinary_user, rule):
    ordinary_user.write("policy.toml", f'allow_hosts = ["example.com"]\n{rule}')
    argv = [*COMMAND, "run", "--policy", "policy.toml", "-c", "print('ready'); input()"]
    with ordinary_user.start(argv, env={"KEY": "a-canary"}, stdin=-1) as process:
        assert process.stdout.readline() == "ready\n"
        fork_parent, _ = descendants(process.pid)
        with open(f"/proc/{fork_parent}/cmdline") as command:
            assert "load_main" in command.read()


@pytest.mark.parametrize(
    ("size", "flags"),
    [(12, []), (40, []), (300, []), (5000, []), (40, ["--policy", "policy.toml"])],
)
def test_a_command_that_forks_itself_erases_its_environment(ordinary_user, size, flags):
    """Even a piece of a value counts, and the last variable is the likeliest to leave one."""
    env = {f"CANARY_{n}": os.urandom(size).hex()[:size] for n in range(20)}
    pieces = {f"{name} {end}": text for name, value in env.items()
              for end, text in (("start", value[:12]), ("end", value[-12:]))}  # fmt: skip
    ordinary_user.write("policy.toml", "timeout = 300")
    argv = [*COMMAND, "run", *flags, "-c", "print('ready'); input()"]
    with ordinary_user.start(argv, env=env, stdin=-1) as process:
        assert process.stdout.readline() == "ready\n"
        fork_parent, worker = descendants(process.pid)
        with open(f"/proc/{fork_parent}/cmdline") as command:
            assert "input()" in command.read()
        assert found_in_memory(process.pid, pieces) == set(pieces)
        assert found_in_memory(worker, pieces) == set()
