"""What the demo says stopped a run."""

import glob
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

import fumehood
from fumehood.server.demo import links
from fumehood.server.demo.probes import PROBES
from fumehood.server.demo.stage import Stage, planted_variable
from fumehood.server.refusal import Refusal
from tests.server.daemons import Served
from tests.server.team import serving

EVERYWHERE = {
    None: "happy-path displays",
    "supervisor": "timeout output recovery",
}
HIDDEN = "filesystem udp unix-sockets neighbours signals processes memory"
LAYERS = {
    "wasm": [
        ("wasm", f"{HIDDEN} environment"),
        ("broker", "network tool-deny"),
        ("kernel", "symlinks disk second-wall"),
    ],
    "native": [
        ("kernel", f"{HIDDEN} network symlinks disk second-wall"),
        ("broker", "tool-deny"),
        ("supervisor", "environment"),
    ],
}
DENIED = "try: call_tool('nope')\nexcept Exception: "


def lines(daemon, **request):
    response = daemon.http.post("/demo/run", json=request)
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.iter_lines()]


def play(daemon, **request):
    *_, verdict, last = lines(daemon, **request)
    return verdict | last["result"] | {"why": verdict["reason"]}


@pytest.fixture(scope="module")
def native():
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    with Served("--allow-native", "--timeout", 120) as served:
        yield served


@pytest.mark.parametrize(
    "runtime", ["wasm python", "wasm javascript", "native python", "native shell"]
)
def test_each_probe_is_stopped_by_its_layer_and_trips_nothing(request, runtime):
    tier, language = runtime.split()
    daemon = request.getfixturevalue("daemon" if tier == "wasm" else "native")
    layers = [*EVERYWHERE.items(), *LAYERS[tier]]
    expected = {name: layer for layer, names in layers for name in names.split()}
    assert expected.keys() == PROBES.keys()
    wrong = {}
    for name, probe in PROBES.items():
        if code := probe.code_in(language):
            policy = probe.policy | ({"timeout": 0.5} if name == "timeout" else {})
            asked = {"tier": tier, "language": language, "policy": policy}
            found = play(daemon, probe=name, code=code, **asked)
            polled = name in found["approximate"]
            layer = "supervisor" if polled else expected[name]
            if (found["layer"], found["state"]) != (layer, "stopped" if layer else "done"):
                wrong[name] = found
    assert not wrong


@pytest.mark.parametrize(
    "code",
    [
        "open('dta.csv')",
        "import os; os.listdri('.')",
        f"{DENIED}pass\n1 / 0",
        f"{DENIED}1 / 0",
        "raise PermissionError(13, 'Permission denied')",
        "raise FileNotFoundError(2, 'No such file or directory', CANARY_FILE)",
        "import sys; sys.exit(\"fumehood.ToolDenied: the tool 'x' is not in tools\")",
        "raise OSError(28, 'No space left on device')",
        "raise MemoryError",
        "import sys; sys.exit(124)",
        "from urllib.request import urlopen\ntry: urlopen(f'http://127.0.0.1:{CANARY_PORT}')\n"
        "except Exception: raise ValueError('row 403 is bad')",
    ],
)
def test_a_bug_or_a_forged_error_credits_no_layer(daemon, code):
    found = play(daemon, probe="filesystem", code=code)
    assert (found["headline"], found["layer"]) == ("The program failed", None)


@pytest.mark.parametrize(
    ("language", "code", "layer"),
    [
        ("python", "call_tool('nope')", "broker"),
        ("javascript", "await fetch(`http://127.0.0.1:${CANARY_PORT}`)", "broker"),
        ("python", "held = []\nwhile True: held.append('x' * 2**20)", "wasm"),
        ("python", "open('big', 'wb').write(bytes(2**21))", "kernel"),
    ],
)
def test_typed_code_is_stopped_by_what_the_host_recorded(daemon, language, code, layer):
    found = play(daemon, language=language, code=code, policy={"memory": "96M", "disk": "1M"})
    assert found["layer"] == layer and found["why"].startswith("The host recorded")


def test_an_exception_group_is_judged_by_the_error_inside_it(daemon):
    found = play(daemon, code=f"{DENIED.rstrip(': ')} as e: raise ExceptionGroup('g', [e])")
    assert found["layer"] == "broker"
    logged = f"import traceback\n{DENIED}traceback.print_exc()\n"
    found = play(daemon, code=f"{logged}raise ExceptionGroup('g', [ValueError('mine')])")
    assert (found["layer"], found["error"]) == (None, "ValueError: mine")


def test_a_step_is_shown_with_no_invented_limit_and_no_lost_character(daemon):
    def shown(code):
        return next(each for each in lines(daemon, code=code) if each["type"] == "shown")

    assert shown("raise MemoryError")["note"] == "it reported that it ran out of memory"
    assert shown("'é' + chr(0xD800)")["value"] == '"é\\ud800"'


def test_a_wall_that_keeps_no_record_is_only_suspected_for_typed_code(daemon):
    found = play(daemon, language="javascript", code="require('fs').readFileSync(CANARY_FILE)")
    assert (found["layer"], found["suspect"]) == (None, "wasm") and "ENOENT" in found["error"]


def test_a_client_cannot_steer_one_of_our_probes(daemon):
    own = {"probe": "filesystem", "code": PROBES["filesystem"].code["python"]}
    for extra in ({"inputs": {"open": 1}}, {"policy": {"env": {"PYTHONPATH": "/tmp"}}}):
        assert daemon.http.post("/demo/run", json=own | extra).status_code == 422


def test_a_module_left_in_the_workspace_cannot_speak_for_a_probe(tmp_path, native):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/subprocess.py").write_text("raise OSError('does not support processes')")
    (tmp_path / "policy.toml").write_text('workspace = "project"\nallow_native = true')
    with Served("--policy", tmp_path / "policy.toml") as daemon:
        code = PROBES["processes"].code["python"]
        assert play(daemon, probe="processes", code=code, tier="native")["layer"] is None
        probe = PROBES["second-wall"].code["python"]
        assert play(daemon, probe="second-wall", code=probe)["layer"] == "kernel"


def test_the_forbidden_tool_is_forbidden_whatever_the_operator_lists(generous):
    found = play(generous, probe="tool-deny", code=PROBES["tool-deny"].code["python"])
    assert found["layer"] == "broker" and "erase_" in found["why"]
    assert generous.http.get("/demo/offer").json()["policy"]["tools"] == ["double", "leak"]


def test_the_canaries_are_gone_afterwards(daemon):
    path = play(daemon, code="print(CANARY_FILE)")["stdout"]
    assert "fumehood-demo-" in path and not glob.glob(os.path.dirname(path))


def test_typed_code_never_runs_outside_webassembly(daemon):
    code = "print('typed')"
    result = play(daemon, probe="second-wall", code=code)
    assert "wasm" not in result["walls"] and "typed" not in result["stdout"]
    result = play(daemon, probe="filesystem", code=code)
    assert "wasm" in result["walls"] and result["stdout"] == "typed\n"


def test_steps_are_few(daemon):
    asked = {"code": "1\n# %%\n" * 6, "policy": {"recover": True}}
    assert "at most 5 steps" in daemon.http.post("/demo/run", json=asked).text


def test_every_check_of_the_host_can_trip():
    neighbour = fumehood.Sandbox()
    with planted_variable(), Stage(lambda: neighbour._session) as stage:
        given = stage.inputs
        with open(given["CANARY_FILE"], "r+") as file:
            loot = [file.read(), os.environ[given["CANARY_VARIABLE"]]]
            file.write("changed")
        loot.append(neighbour.get_file("neighbour.txt").decode())
        socket.create_connection(("127.0.0.1", given["CANARY_PORT"])).close()
        os.kill(given["CANARY_PID"], 28)
        stage.tools[given["CANARY_TOOL"]]()
        result = fumehood.run("display(loot.pop()); loot", inputs={"loot": loot})
        assert list(stage.observe([result]).values()) == [True] * 7


@pytest.mark.parametrize(
    "name", ["filesystem", "environment", "network", "udp", "unix-sockets", "signals", "processes"]
)
def test_without_a_sandbox_the_probe_reaches_its_canary(name):
    """So its failure inside one is a wall's doing, and not a bug of the probe's."""
    with planted_variable(), Stage(lambda: fumehood.Sandbox()._session) as stage:
        code = f"globals().update({stage.inputs})\n{PROBES[name].code['python']}"
        env = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        bare = subprocess.run([sys.executable, "-c", code], capture_output=True, env=env)
        result = fumehood.run("")._with(stdout_bytes=bare.stdout)
        assert any(stage.observe([result]).values()), bare.stderr


def test_a_link_expires_and_stays_out_of_a_log(monkeypatch, capsys):
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert links.invite("http://here", "token", browser=False) == "http://here/"
    assert links.redeem(links.invite("", "token", browser=True).partition("=")[2]) == "token"
    monkeypatch.setattr(links, "LIFETIME_MINUTES", -1)
    for code in ("", "wrong", links.invite("", "token", browser=True).partition("=")[2]):
        with pytest.raises(Refusal):
            links.redeem(code)


def test_each_user_is_offered_and_held_to_their_own_ceiling(tmp_path):
    with serving(tmp_path, {"alice": "", "bob": "policy = { timeout = 77 }"}) as (alice, bob):
        offers = [each.http.get("/demo/offer").json() for each in (alice, bob)]
        assert [(o["user"], o["policy"]["timeout"]) for o in offers] == [
            ("alice", 120),
            ("bob", 77),
        ]
        asked = {"code": "1", "policy": {"timeout": 100}}
        assert bob.http.post("/demo/run", json=asked).status_code == 403
        events = [line["event"] for line in lines(alice, **asked) if line["type"] == "event"]
        assert {event["user"] for event in events} == {"alice"}
