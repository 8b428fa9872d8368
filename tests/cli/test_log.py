import json

import pytest

from fumehood.cli import main
from tests.sandbox.support import FROZEN

LINES = (FROZEN / "events-1.jsonl").read_text().splitlines(keepends=True)
HEAD = json.loads(LINES[-1])["hash"]


@pytest.mark.parametrize(
    ("lines", "flags", "status", "message"),
    [
        (LINES, [], 0, f"intact, 6 events\nhead {HEAD}"),
        (LINES, ["--head", HEAD.upper()], 0, "intact"),
        (LINES, ["--json"], 0, '{"schema": 1, "intact": true, "events": 6,'),
        ([*LINES, LINES[0][:30]], [], 0, "line 7 is a write that was cut short"),
        ([each.replace("deny", "allow") for each in LINES], [], 1, "line 3: BROKEN: it was edited"),
        (LINES[1:], [], 1, "line 1: BROKEN: event 2 stands where event 1 belongs"),
        (["replaced\n", *LINES[1:]], ["--json"], 1, '"intact": false'),
        (LINES[:-1], ["--head", HEAD], 1, "BROKEN: the given head is not in the log"),
        (LINES, ["--head", HEAD[:12]], 2, "all 64 hexadecimal digits"),
        (["some text\n"], [], 2, "not a fumehood event log"),
        ([], [], 2, "holds no event"),
    ],
)
def test_verify_says_what_it_found(tmp_path, capsys, lines, flags, status, message):
    (tmp_path / "log").write_text("".join(lines))
    assert main(["log", "verify", str(tmp_path / "log"), *flags]) == status
    assert message in capsys.readouterr()[status == 2]
