import json
import sys

import pytest

from fumehood import Policy, Result, Sandbox, run
from tests.sandbox.support import fumehood
from tests.waiting import PATIENCE

CARD = """
class Card:
    def __init__(self, size=1): self.size = size
    def __repr__(self): return "Card"
    def _repr_html_(self): return "é" * self.size
    def _repr_png_(self): return "aGk=", {"width": 1}
    def _repr_json_(self): return {"a": 1}
    def _repr_latex_(self): return None
"""
SHOWN = {"text/plain": "Card", "text/html": "é", "image/png": b"hi", "application/json": '{"a": 1}'}


def test_display_and_the_last_value_fill_the_result(tier):
    with Sandbox(Policy(timeout=PATIENCE), tier=tier) as box:
        result = box.run(CARD + "display(1, Card)\ndisplay({'a/b': b'x'}, raw=True)\nCard()")
        plain = [{"text/plain": "1"}, {"text/plain": "<class '__main__.Card'>"}]
        assert (result.displays, result.value) == ([*plain, {"a/b": b"x"}, SHOWN], "Card")
        assert box.run("[Card()]").displays == []
        assert "media types" in box.run("display({'<b>': ''}, raw=True)").stderr
    assert Result._from_dict(json.loads(json.dumps(result.to_dict()))) == result


def test_a_display_may_be_larger_than_a_message(tier):
    result = run(CARD + "display(Card(1_000_000))", Policy(timeout=PATIENCE), tier=tier)
    assert result.displays == [SHOWN | {"text/html": "é" * 1_000_000}]


def test_displays_share_the_output_limit_and_outlast_a_stop(tier):
    policy = Policy(output="10K", timeout=PATIENCE)
    result = run("print('x' * 5000)\nwhile True: display(1)", policy, tier=tier)
    assert result.status == "output" and 0 < len(result.displays) <= 40
    unasked = run(CARD + "Card(10_000)", policy, tier=tier)
    assert (unasked.status, unasked.value, unasked.displays) == ("ok", "Card", [])


def test_javascript_displays():
    code = """
display({ a: 1 });
display({ "image/png": "aGk=", "text/html": "😀".repeat(30000) }, { raw: true });
new (class Card { [Symbol.for("Jupyter.display")]() { return { "text/markdown": "*a*" } } })()
"""
    assert run(code, language="javascript").displays == [
        {"text/plain": "{ a: 1 }"},
        {"image/png": b"hi", "text/html": "😀" * 30000},
        {"text/plain": "Card {}", "text/markdown": "*a*"},
    ]


def test_a_secret_is_scrubbed_from_displays():
    secret = {"KEY": {"hosts": ["api.example.com"], "value": "a-real-looking-secret"}}
    policy = Policy(allow_hosts=["api.example.com"], secrets=secret)
    (shown,) = run("display('a-real-looking-secret')", policy).displays
    assert "a-real-looking-secret" not in shown["text/plain"]


def test_the_command_prints_their_text_unless_it_gives_json():
    assert fumehood("run", "-c", "display([1])").stdout == b"[1]\n"
    document = json.loads(fumehood("run", "--json", "-c", "display([1])").stdout)
    assert (document["stdout"], document["displays"]) == ("", [{"text/plain": "[1]"}])


def test_plots_and_data_frames_on_the_native_tier():
    pytest.importorskip("matplotlib"), pytest.importorskip("pandas")
    code = """
import matplotlib; matplotlib.use("Agg")
import matplotlib.pyplot as plt, pandas
plt.plot([1, 2]); plt.show(); plt.show()
pandas.DataFrame({"a": [1]})
"""
    policy = Policy(venv=sys.prefix, memory="1G", timeout=PATIENCE)
    result = run(code, policy, tier="native")
    assert len(result.displays) == 2, result.stderr
    plot, frame = result.displays
    assert plot["image/png"].startswith(b"\x89PNG") and "<table" in frame["text/html"]
