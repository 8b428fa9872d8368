"""`fumehood log verify`"""

import json
import re

from fumehood._base.terminal import neutralise
from fumehood.cli._parser import Parser
from fumehood.sandbox.events.verify import Verdict, verify


def main(argv: list[str]) -> int:
    parser = Parser(
        "log",
        "Check the hash chain of an event log. Exit 1 if a line was edited, dropped or moved.\n\n"
        "The chain alone cannot show that lines were cut from the end, or that the whole log was "
        "rewritten. For that, keep the printed head somewhere else and pass it as --head.",
        examples=["fumehood log verify events.jsonl"],
    )
    parser.add_argument("action", choices=["verify"], help="check the chain")
    parser.add_argument("file", metavar="FILE", help="a log that --event-log wrote")
    parser.add_argument("--head", metavar="HASH", help="an earlier head, which must still be there")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    flags = parser.parse_args(argv)
    head = None if flags.head is None else flags.head.strip().lower()
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head):
        parser.error("--head takes all 64 hexadecimal digits of a hash")
    verdict = verify(flags.file, head)
    if flags.json:
        print(json.dumps({"schema": 1, "intact": not verdict.problem, **verdict._asdict()}))
    else:
        print(_describe(neutralise(flags.file, one_line=True), verdict))
    return 1 if verdict.problem else 0


def _describe(name: str, verdict: Verdict) -> str:
    if verdict.problem:
        place = f", line {verdict.line}" if verdict.line else ""
        return f"{name}{place}: BROKEN: {verdict.problem}"
    notes = [f"line {number} is a write that was cut short" for number in verdict.interrupted]
    return "\n".join([f"{name}: intact, {verdict.events} events", *notes, f"head {verdict.head}"])
