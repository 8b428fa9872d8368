import contextlib
import datetime
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood._base.errors import FumehoodError
from fumehood.report.gate.requirements import (
    Waiver,
    load_requirements,
    parse_requirements,
    preset_names,
)
from tests.report.samples import TESTS

FROZEN = TESTS / "report/frozen/requirements-1.toml"
WAIVER = 'probes = "udp"\n[[waiver]]\n'
WHOLE = {"requirement": '"probes"', "item": '"udp"', "reason": '"why"', "expires": "2099-01-01"}


def waiver(**changes):
    return WAIVER + "\n".join(f"{k} = {v}" for k, v in (WHOLE | changes).items() if v)


def test_the_frozen_file_still_means_the_same():
    read = load_requirements(str(FROZEN))
    core = ["happy-path", "cold-start", "timeout", "memory", "filesystem", "network", "tool-deny"]
    assert read.wanted == {
        "probes": [*core, "reuse", "udp"],
        "classes": ["microvm", "wasm"],
        "second_wall": ["seccomp", "no-new-privs"],
        "max_leaks": 2,
        "no_open_advisories": ["escape"],
        "max_pin_age_days": 90,
        "bump": ["automatic", "partial"],
        "max_results_age_days": 7,
        "max_data_age_days": 14,
    }
    assert (read.sandboxes, read.pin_roles) == (["docker:default"], ["default", "library"])
    reason, day = "Our guests are given no tools.", datetime.date(2099, 6, 30)
    assert read.waivers == [Waiver("probes", reason, day, "tool-deny", "docker")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_type_and_save_it(tmp_path, encoding):
    text = FROZEN.read_text().replace("max_leaks = 2", 'Max-Leaks = "2"').replace("wasm", "WASM")
    text = text.replace("2099-06-30", '"2099-06-30"').replace("\n", "\r\n")
    (tmp_path / "r.toml").write_bytes(text.encode(encoding))
    read, clean = load_requirements(str(tmp_path / "r.toml")), load_requirements(str(FROZEN))
    assert (read.wanted, read.waivers) == (clean.wanted, clean.waivers)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "requires nothing"),
        ("second_wall = false", "requires nothing"),
        ('sandboxes = "docker"', "requires nothing"),
        ("probes = []", "the list is empty"),
        ('probes = "netwrk"', "Did you mean 'network'"),
        ("max_leak = 1", "Did you mean 'max_leaks'"),
        ("max_leaks = 1\nMAX-LEAKS = 9", "given twice"),
        ("max_leaks = -1", "whole number"),
        ("max_leaks = true", "whole number"),
        ("max_leaks = nan", "whole number"),
        ("later = 1\nschema = 2", "Upgrade"),
        ("probes = [", "not valid TOML"),
        (waiver(reason=None), "reason is missing"),
        (waiver(reason='" "'), "reason: expected some text"),
        (waiver(expires=None), "expires is missing"),
        (waiver(expires='"never"'), "not a date"),
        (waiver(item=None), "item is missing"),
        (waiver(item='"upd"'), "Did you mean 'udp'"),
        (waiver(max_leaks="0"), "above the first"),
    ],
)
def test_a_mistake_is_an_error_and_never_a_weaker_gate(text, words):
    with pytest.raises(FumehoodError, match=words) as error:
        parse_requirements(text, "r.toml")
    assert str(error.value).startswith("r.toml")


def test_a_file_cannot_stand_in_for_a_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hostile").write_text("max_leaks = 99")
    assert preset_names() == ["contained", "core", "hostile", "patched"]
    assert load_requirements("hostile").wanted["max_leaks"] == 0
    assert load_requirements("./hostile").wanted["max_leaks"] == 99
    with pytest.raises(FumehoodError, match="Did you mean 'contained'"):
        load_requirements("containd")


VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(["all", "probes"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
).map(json.dumps) | st.sampled_from(["{}", "{a = 1}", "inf", "07:00:00", "0x" + "f" * 9000])


@given(st.data())
def test_any_value_in_any_place_is_read_or_refused(data):
    lines = FROZEN.read_text().splitlines()
    number = data.draw(st.sampled_from([n for n, line in enumerate(lines) if " = " in line]))
    lines[number] = f"{lines[number].split()[0]} = {data.draw(VALUES)}"
    with contextlib.suppress(FumehoodError):
        assert len(parse_requirements("\n".join(lines), "r.toml").wanted) >= 8
