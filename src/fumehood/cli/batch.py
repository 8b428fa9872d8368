"""`fumehood batch`"""

import os
import sys
import time
from collections import Counter
from contextlib import closing

from fumehood._base.errors import FumehoodError
from fumehood._base.proc import allow_many_descriptors
from fumehood._base.terminal import neutralise
from fumehood.batch import flow, tasks_file
from fumehood.batch.job import BAD, EARLIER, Job
from fumehood.batch.plan import make_plan
from fumehood.batch.results_file import ResultsFile
from fumehood.cli._parser import Parser
from fumehood.cli._policy_flags import add_policy_flags, policy_from
from fumehood.cli._source import read_source
from fumehood.cli._streams import tell
from fumehood.sandbox.policy.mounts import guard, within
from fumehood.sandbox.tiers.interface import LANGUAGES

_WORDS = {BAD: "bad lines", EARLIER: "done earlier"}


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    policy = policy_from(vars(flags))
    paths = {"the tasks": flags.tasks, "the results": flags.output}
    paths |= {} if flags.setup is None else {"the set-up program": flags.setup}
    for what, path in paths.items():
        guard(policy.mounts, path, what)
        folder = None if policy.review else policy.workspace
        if folder and within(os.path.realpath(path), folder):
            raise FumehoodError(f"a guest could change {what} ({path}). Move it out of {folder}.")
    # A pipe can be read only once, so there the total is not known.
    is_pipe = os.path.exists(flags.tasks) and not os.path.isfile(flags.tasks)
    total = None if is_pipe else sum(1 for _ in tasks_file.lines(flags.tasks))
    if os.path.realpath(flags.tasks) == os.path.realpath(flags.output):
        raise FumehoodError("--output must not be the file of tasks")
    allow_many_descriptors()
    setup = None if flags.setup is None else read_source(flags.setup)[0]
    plan = make_plan(policy, None, flags.lang, flags.tier, setup, reuse=flags.reuse)
    with (
        closing(ResultsFile(flags.output)) as results,
        closing(flow.new_runner(plan, flags.jobs, ray=flags.ray)) as runner,
    ):
        job = Job(flags.tasks, results, plan)
        progress = _Progress(job.tally, total)
        if plan.setup is not None and not plan.start:
            progress.say(
                "The native tier cannot copy Python's variables, so the set-up runs before each "
                "task. One in shell (--lang shell) runs once."
            )
        try:
            job.run(
                runner,
                lambda number, why: progress.say(f"{flags.tasks}, line {number}: {why}"),
                progress.update,
            )
        except KeyboardInterrupt:
            progress.say("Interrupted. The same command will resume.")
            raise
        finally:
            progress.say(progress.summary())
    return 2 if job.tally[BAD] else 0


def _parser() -> Parser:
    parser = Parser(
        "batch",
        "Run many programs, each in a sandbox of its own. Each line of TASKS is a JSON object "
        "with an `id` and `code`. Each result is the JSON of `fumehood run` plus that `id`, "
        "written as it finishes.\n\n"
        "Tasks whose id is already in the output are not run again, so the same command resumes. "
        "The exit status is 2 if a line was bad, and otherwise 0, however the programs ended.",
        examples=["fumehood batch tasks.jsonl --output results.jsonl --timeout 5"],
    )
    parser.add_argument("tasks", metavar="TASKS.jsonl", help="the programs, one on each line")
    parser.add_argument(
        "--output", required=True, metavar="RESULTS.jsonl", help="the file to append results to"
    )
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="how many at once (default: one for each processor)"
    )
    parser.add_argument(
        "--lang",
        type=str.lower,
        choices=list(dict.fromkeys(LANGUAGES["wasm"] + LANGUAGES["native"])),
        default="python",
        help="the language of a task that names none (default: python)",
    )
    parser.add_argument(
        "--tier",
        choices=list(LANGUAGES),
        default="wasm",
        help="native runs real Python or shell, and shares the host's kernel (default: wasm)",
    )
    parser.add_argument(
        "--setup", metavar="FILE", help="a program whose variables and files every task begins with"
    )
    parser.add_argument(
        "--reuse",
        type=int,
        default=1,
        metavar="N",
        help="let one worker serve up to N tasks, each from a pristine state. It is quicker, but "
        "only WebAssembly then stands between those tasks (default: 1)",
    )
    parser.add_argument(
        "--ray", action="store_true", help="use the Ray cluster in RAY_ADDRESS, or on this machine"
    )
    add_policy_flags(parser)
    return parser


class _Progress:
    """One line that is rewritten on a terminal, and a line now and then in a log."""

    def __init__(self, tally: Counter[str], total: int | None) -> None:
        self._tally, self._total = tally, total
        self._start = self._shown = time.monotonic()
        self._on_terminal = sys.stderr.isatty()

    def summary(self) -> str:
        count = f"{self._tally.total()}" + ("" if self._total is None else f"/{self._total}")
        kinds = ", ".join(f"{n} {_WORDS.get(kind, kind)}" for kind, n in self._tally.most_common())
        return f"{count} tasks in {time.monotonic() - self._start:.1f} s" + (kinds and f": {kinds}")

    def update(self) -> None:
        if time.monotonic() - self._shown >= (0.2 if self._on_terminal else 10):
            self._shown = time.monotonic()
            self.say(self.summary(), end="" if self._on_terminal else "\n")

    def say(self, text: str, end: str = "\n") -> None:
        erase = "\r\x1b[K" if self._on_terminal else ""
        tell(erase + neutralise(text, one_line=True), end=end)
