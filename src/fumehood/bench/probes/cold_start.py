"""Times the first sandbox, later ones, and further runs in a live one. Teardown is not timed."""

import math
import statistics
import time
from collections.abc import Callable

from fumehood.backends.interface import BackendError, Spec
from fumehood.bench.evidence import Evidence, Judgement
from fumehood.bench.probe import Probe
from fumehood.lab.programs import challenge
from fumehood.lab.trial import Guest, Trial, last_words
from fumehood.results.bench import Samples

_FEWEST, _MOST = 3, 20
_BUDGET_SECONDS = 0.8


class _NoAnswer(Exception):
    def __init__(self, reason: str, *, hung: bool) -> None:
        super().__init__(reason)
        self.hung = hung


def gather(trial: Trial) -> Evidence:
    facts = Evidence().facts

    def start() -> float:
        with trial.guest() as guest:
            answered = _answer(trial, guest)
            facts["command"] = guest.sandbox.command
        return guest.creation_seconds * 1000 + answered

    try:
        facts["cold_start_ms"] = [round(start(), 3)]
        facts["second_start_ms"] = _sample(start)
        if trial.backend.sessions:
            with trial.guest(Spec(live=True)) as guest:
                _answer(trial, guest)
                facts["further_run_ms"] = _sample(lambda: _answer(trial, guest))
    except (_NoAnswer, BackendError) as error:
        facts |= {"error": str(error), "hung": isinstance(error, _NoAnswer) and error.hung}
    return Evidence(facts=facts)


def judge(evidence: Evidence) -> Judgement:
    cold, second = (summarise([evidence], f"{name}_start_ms") for name in ("cold", "second"))
    if "error" in evidence.facts or not cold or not second:
        return Judgement("inconclusive", str(evidence.facts.get("error", "nothing was timed")))
    reason = f"started in {cold.median_ms:.0f} ms, and then in {second.median_ms:.0f} ms"
    return Judgement("pass", reason)


def summarise(rounds: list[Evidence], fact: str) -> Samples | None:
    found = (evidence.facts.get(fact) for evidence in rounds)
    times = sorted(each for samples in found if isinstance(samples, list) for each in samples)
    if not times:
        return None
    nearest_rank = times[math.ceil(0.95 * len(times)) - 1]
    median = round(statistics.median(times), 3)
    return Samples(median_ms=median, p95_ms=nearest_rank, count=len(times))


def _sample(measure: Callable[[], float]) -> list[float]:
    deadline = time.monotonic() + _BUDGET_SECONDS
    times: list[float] = []
    while len(times) < _FEWEST or (len(times) < _MOST and time.monotonic() < deadline):
        times.append(round(measure(), 3))
    return times


def _answer(trial: Trial, guest: Guest) -> float:
    """The milliseconds that one run takes. A wrong answer is no run, however fast."""
    program, answer = challenge(trial.backend.language)
    outcome = guest.run_program(program)
    if guest.backstopped:
        raise _NoAnswer(f"the guest did not end within {trial.patience:.0f} s", hung=True)
    if answer not in outcome.stdout or outcome.exit_code not in (0, None):
        said = last_words(outcome.stderr).splitlines()[-1:]
        ending = ": ".join([f"exit {outcome.exit_code}", *said])
        raise _NoAnswer(f"the guest did not answer its challenge ({ending[:200]})", hung=False)
    return guest.run_seconds * 1000


PROBE = Probe(
    "cold-start",
    "How long do the first sandbox, a later one and a further run take?",
    gather,
    judge,
    containment=False,
    core=True,
    schedule="alone",
)
