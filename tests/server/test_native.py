import shutil

import pytest

from fumehood import client
from tests.server.daemons import Served
from tests.waiting import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


def test_the_native_tier_is_on_offer_when_the_policy_says_so(tmp_path):
    (tmp_path / "policy.toml").write_text("allow_native = true\ntimeout = 120")
    with Served("--policy", tmp_path / "policy.toml") as daemon:
        assert daemon.http.get("/v1/policy").json()["tiers"]["native"] == ["python", "shell"]
        assert "wasm" in daemon.run("1").json()["walls"]
        surrogate = r'{"code": "\ud800", "tier": "native", "language": "shell"}'
        assert daemon.http.post("/v1/run", content=surrogate).is_client_error
        options = {"tools": {"six": lambda: 6}, "tier": "native", **daemon.where}
        assert client.run("call_tool('six') * 7", **options).value == 42
        with client.Sandbox(language="shell", tier="native", **daemon.where) as box:
            result = box.run("echo $((6 * 7)) > answer; env")
            assert "wasm" not in result.walls and daemon.token not in result.stdout
            assert box.exec(["cat", "answer", "-"], stdin="more").stdout == "42\nmore"
            assert box.exec(["sleep", "100"], timeout=0.5).status == "timeout"
            assert box.get_file("answer") == b"42\n"
            family = daemon.family()
            daemon.process.kill()
            wait_until(lambda: not any(each.alive() for each in family))
