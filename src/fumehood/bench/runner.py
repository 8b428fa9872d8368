"""Carries out a plan: timing alone, then an ordinary program, then the containment probes."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, nullcontext
from functools import partial

from fumehood.backends.interface import Backend
from fumehood.bench import gathering
from fumehood.bench.column import Column
from fumehood.bench.evidence import Evidence
from fumehood.bench.fixes import with_fixes
from fumehood.bench.interrupts import uninterrupted
from fumehood.bench.plan import MOST_JOBS, Plan
from fumehood.bench.probe import Probe
from fumehood.bench.probes import PROBES, cold_start, happy_path, privileges
from fumehood.bench.scorecard import score
from fumehood.lab import programs
from fumehood.lab.lab import Lab
from fumehood.results.bench import BenchDocument, ProbeInfo

OnProgress = Callable[[str, int, int], None]
"""Given what is being done, how many probes are finished, and of how many."""
_Task = tuple[Column, Probe]


class Bench:
    """All work is done in other threads, so that Ctrl-C never lands in the middle of a teardown."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # Whether or not it was asked for, no other verdict stands without happy-path.
        self._probes = list(dict.fromkeys([*plan.probes, happy_path.PROBE]))
        self._on_progress: OnProgress = lambda *_: None
        self._columns = [Column(b, each) for b in plan.backends for each in plan.profiles_of(b)]
        controls = {each.backend.language: each for each in self._columns if each.backend.control}
        for column in self._columns:
            column.meant = () if column.backend.control else (*column.backend.meant, *plan.meant)
            column.control = None if column.backend.control else controls[column.backend.language]
        self._blank = BenchDocument(results=[], invocation=plan.invocation, not_run=plan.not_run)
        self._started = time.monotonic()
        self._complete = False
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._slots = {b.name: threading.Semaphore(b.jobs) for b in plan.backends if b.jobs}
        self._cpus = len(os.sched_getaffinity(0))
        self._unprepared: dict[str, str] = {}
        self._bridges: list[str] = []

    def run(self, on_progress: OnProgress | None = None) -> BenchDocument:
        """After an interrupt nothing is left running, and `document` has what was measured."""
        self._on_progress = on_progress or self._on_progress
        cleanup = ExitStack()
        try:
            with uninterrupted():
                # The lab comes first, so that a daemon that a backend starts has our secrets too.
                lab = cleanup.enter_context(Lab(self.plan.collector))
                for backend in self.plan.backends:
                    cleanup.enter_context(backend)
            self._on_progress("looking for backends", 0, 0)
            self._all([partial(self._prepare, each) for each in self.plan.backends], 4)
            lab.bypass_proxies(self._bridges)
            for round_ in range(self.plan.rounds):
                self._round(lab, round_)
            self._complete = True
        finally:
            with uninterrupted():
                cleanup.close()
        return self.document()

    def document(self) -> BenchDocument:
        plan, columns = self.plan, self._columns
        cells = (each.result(probe, plan.rounds) for each in columns for probe in self._probes)
        results, backends = list(filter(None, cells)), [column.info() for column in columns]
        timings = (column.timing(plan.rounds) for column in columns)
        languages = {column.backend.language for column in columns if not column.skipped}
        measured = {
            "complete": self._complete,
            "seconds": round(time.monotonic() - self._started, 1),
            "guests": {language: programs.digest(language) for language in sorted(languages)},
            "probes": [
                ProbeInfo(id=probe.id, question=probe.question, containment=probe.containment)
                for probe in self._probes
            ],
            "known_probes": list(PROBES),
            "backends": backends,
            "results": with_fixes(backends, results),
            "scorecard": score(backends, results),
            "timings": list(filter(None, timings)),
        }
        return self._blank.model_copy(update=measured)

    def _prepare(self, backend: Backend) -> None:
        columns = [column for column in self._columns if column.backend is backend]
        try:
            skipped = backend.missing()
            engine = None if skipped else backend.engine()
            for column in columns:
                column.skipped, column.engine = skipped, engine
            if not skipped:
                backend.prepare(programs.challenge(backend.language)[0])
                self._bridges += filter(None, (backend.bridge_address(c.profile) for c in columns))
        except Exception as error:
            self._unprepared[backend.name] = gathering.explain(error)

    def _round(self, lab: Lab, round_: int) -> None:
        def tasks(*schedules: str) -> list[_Task]:
            chosen = [probe for probe in self._probes if probe.schedule in schedules]
            # Controls first, so that what an interrupted run has measured can be judged.
            columns = sorted(self._columns, key=lambda column: not column.backend.control)
            return [(c, probe) for c in columns for probe in chosen if not c.skips(probe)]

        for column, probe in tasks("alone"):
            self._gather_all(lab, [(column, probe)], round_, 1, f"timing {column.backend.name}")
        stages = [
            ("an ordinary program", tasks("first"), self._cpus),
            # Most of their time is a wait for the clock, so many can share a processor.
            ("deadlines", tasks("clocked"), 5 * self._cpus),
            ("containment", tasks("in turn", "any"), 3 * self._cpus),
            ("processors", tasks("last"), 1),
        ]
        for title, stage, usual in stages:
            workers = 1 if title == "processors" else self.plan.jobs or usual
            self._gather_all(lab, stage, round_, workers, title)
            for task in stage:
                if self._unsettled(*task, round_, crowded=len(stage) > 1):
                    again = f"{task[1].id} on {task[0].backend.name} again, alone"
                    self._gather_all(lab, [task], round_, 1, again)
                    task[0].hangs_alone |= _hung(task[0].evidence.get((task[1].id, round_)))
            if stage is stages[0][1]:
                self._survey(lab, round_)

    def _survey(self, lab: Lab, round_: int) -> None:
        """Once for each sandbox that works. One that fails in company is tried again alone."""

        def wanted(column: Column) -> bool:
            # A control needs no help to break out, but `privileges` is judged on the survey.
            probes = [p for p in self._probes if p.containment and not column.skips(p)]
            needed = privileges.PROBE in probes if column.backend.control else bool(probes)
            done = column.surroundings.run and not column.surroundings.failure
            return needed and not done and not column.broken(round_)

        self._on_progress("looking around", 0, 0)
        for workers in self._cpus, 1:
            jobs = [partial(gathering.survey, lab, each) for each in self._columns if wanted(each)]
            self._all(jobs, workers, cancel=lab.cancel)

    def _unsettled(self, column: Column, probe: Probe, round_: int, *, crowded: bool) -> bool:
        judged = column.judged(probe, round_)
        if not judged or judged[1].settled:
            return False
        # The crowd may be what made it slow, unless this sandbox has been seen to hang alone.
        return not _hung(judged[0]) or (crowded and not column.hangs_alone)

    def _gather_all(
        self, lab: Lab, tasks: Sequence[_Task], round_: int, workers: int, title: str
    ) -> None:
        def report() -> None:
            wanted = [(c, p) for c in self._columns for p in self._probes if not c.skips(p)]
            done = sum((probe.id, round_) in column.evidence for column, probe in wanted)
            self._on_progress(title, round_ * len(wanted) + done, self.plan.rounds * len(wanted))

        report()
        jobs = [partial(self._gather, lab, *task, round_) for task in tasks]
        self._all(jobs, workers, after_each=report, cancel=lab.cancel)

    def _all(
        self,
        jobs: Iterable[Callable[[], None]],
        workers: int,
        after_each: Callable[[], None] = lambda: None,
        cancel: Callable[[], None] = lambda: None,
    ) -> None:
        with ThreadPoolExecutor(min(workers, MOST_JOBS)) as pool:
            try:
                with uninterrupted():
                    futures: list[Future[None]] = [pool.submit(job) for job in jobs]
                for future in as_completed(futures):
                    future.result()
                    after_each()
            except BaseException:
                with uninterrupted():
                    pool.shutdown(wait=False, cancel_futures=True)
                    cancel()
                    pool.shutdown()
                raise

    def _gather(self, lab: Lab, column: Column, probe: Probe, round_: int) -> None:
        before = column.judged(probe, round_)
        if obstacle := self._obstacle(column, probe, round_):
            evidence = Evidence(obstacle=obstacle)
        else:
            turn = self._turns[probe.id] if probe.schedule == "in turn" else nullcontext()
            with turn, self._slots.get(column.backend.name) or nullcontext():
                evidence = gathering.gather_on(lab, column, probe, patient=bool(before))
        # What a guest did while we were killing it says nothing of its sandbox.
        if not lab.cancelled.is_set():
            first_try = before and before[1].reason
            column.evidence[probe.id, round_] = evidence.model_copy(update={"first_try": first_try})

    def _obstacle(self, column: Column, probe: Probe, round_: int) -> str | None:
        if column.backend.name in self._unprepared:
            return self._unprepared[column.backend.name]
        if probe is happy_path.PROBE:
            timed = column.evidence.get((cold_start.PROBE.id, round_))
            return str(timed.facts["error"]) if timed and timed.facts.get("hung") else None
        if probe.containment and (why := column.broken(round_)):
            return why
        if probe.planted and column.backend.remote:
            return "the guest is on another machine, where nothing is planted or watched"
        return column.backend.unmeasurable.get(probe.id) or None


def _hung(evidence: Evidence | None) -> bool:
    return evidence is not None and any(run.backstopped for run in evidence.runs)
