"""The supervisor's side of the native tier."""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.protocol import LeftoversKilled, NativeSpec, RunCommand, RunProgram
from fumehood.sandbox.supervisor.outcome import leftovers_killed
from fumehood.sandbox.supervisor.worker import readable
from fumehood.sandbox.tiers.interface import Tier
from fumehood.sandbox.tiers.native import meters, processes, shell
from fumehood.sandbox.tiers.native.network import GuestNetwork
from fumehood.sandbox.tiers.native.streams import InputPipe, ProxyListener
from fumehood.sandbox.tiers.native.view import View
from fumehood.sandbox.work import Command, Program, as_shell_command, check_words

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.protocol import Lease, Message, Report, Spec, StartFailure
    from fumehood.sandbox.supervisor.meter import Meter
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.supervisor.worker import Worker
    from fumehood.sandbox.tiers.native.jobs.monitor import JobMonitor
    from fumehood.sandbox.tiers.native.jobs.ports import Ports
    from fumehood.sandbox.work import Work

_DEATH_SECONDS = 10


class NativeTier(Tier):
    grace = 3.0  # Time for the executor to end a command, before the whole sandbox is killed.
    stops_on_request = True
    counts_every_write = False  # A process may map a file, or end between two looks.

    def __init__(self, policy: Policy, language: str) -> None:
        super().__init__(policy, language)
        _refuse_unenforceable(policy)
        if policy.recover:
            self.grace += 2  # An interpreter gets a second to yield, and is then killed.
        view = View(policy)
        self.network = GuestNetwork(policy)
        self._environment = self.network.environment(view.environment())
        self._input: InputPipe | None = None
        self.jobs: JobMonitor | None = None  # From the session's first job on.
        self.spec = NativeSpec(
            entry="fumehood.sandbox.worker.native.bwrap_launcher",
            bubblewrap=_find_bubblewrap(policy),
            shown=view.shown,
            links=view.links,
            made_up=view.made_up,
            copied=view.copied,
            executor=view.executor,
            python=view.python,
            loader=view.loader(),
            memory=policy.memory,
            disk=policy.disk,
            files=policy.files,
            processes=policy.processes,
            cpus=policy.cpus,
            recover=policy.recover,
            mounts=[(mount.host, mount.guest, mount.writable) for mount in policy.mounts],
            unsafe=policy.unsafe_allow_missing_walls,
            cgroup_prefixes=processes.cgroup_prefixes(),
        )

    def start(self, worker: Worker) -> None:
        try:
            super().start(worker)
        except SandboxError as error:  # We could make namespaces, but bubblewrap may not.
            _, bubblewrap, words = str(error).partition("bwrap: ")
            if any(each in words for each in ("mount proc", "namespace", "uid map")):
                raise _forbidden(bubblewrap + words) from None
            raise
        finally:
            if not worker.handles:  # It has been given up, and closed.
                assert isinstance(worker.spec, NativeSpec)
                processes.remove_lost_cgroups(worker.spec.cgroup_prefixes)
        spec = self.worker.spec
        assert isinstance(spec, NativeSpec)
        worker_pidfd, tmp, self.process_1, proc, listener, self.terminals = self.worker.handles
        self.proxy, self._proc = ProxyListener(listener, self.network), proc
        self._processes = processes.Processes(self.policy, proc, spec.cgroup(self.worker.pid), tmp)
        self.approximate = self._processes.approximate
        cgroup = spec.cgroup(self.worker.pid)
        self.meter = meters.meter_for(cgroup, f"/proc/self/fd/{proc}")
        if spec.cpus and "cpu" in cgroup:
            try:  # Only now, so that a small share does not slow the sandbox's own start.
                meters.limit_share(cgroup["cpu"], spec.cpus)
            except OSError as error:
                self.close(wait=False)
                cause = f"its cgroup refuses cpus = {spec.cpus:g} ({error.strerror})"
                raise SandboxError(f"cannot start a sandbox: {cause}. Lower it.") from None
        elif spec.cpus and spec.cpus % 1:  # It is held to whole processors, and paused besides.
            self.approximate += ("cpus",)
        try:
            self.network.install(self.worker.handles[1], worker_pidfd)
        except BaseException:
            self.close(wait=False)
            raise

    def way_round(self, failed: Worker, failure: StartFailure) -> Spec | None:
        if failure.step == "namespaces":
            raise _forbidden(failure.cause)
        return failed.spec._with(cgroup_prefixes={}) if failure.step == "cgroups" else None

    def engine(self) -> dict[str, str]:
        version = _version(_find_bubblewrap(self.policy))
        return {"name": "bubblewrap", "version": version, "kernel": os.uname().release}

    def order(self, work: Work, placeholders: dict[str, str], number: int) -> Message:
        policy = self.policy
        env = self._environment | placeholders
        check_words(*env.values())
        if isinstance(work, Program) and self.language == "python":
            program, largest = work.encode(policy, placeholders, number), policy._largest_question
            return RunProgram(
                id=number,
                program=program,
                env=env,
                last=work.last,
                largest_result=largest,
                cwd=policy.workspace or "/tmp",
            )
        job = self.jobs.number_for(work) if self.jobs else 0
        work = shell.continuing(self.command_for(work)) if self._goes_on(work) else work
        work = self.command_for(work)
        cwd = os.path.join(policy.workspace or "/tmp", work.cwd)
        return RunCommand(id=number, argv=work.argv, env=env | work.env, cwd=cwd, job=job)

    def keeps_leftovers(self, work: Work) -> bool:
        return work.keeps_leftovers or self._goes_on(work)

    def _goes_on(self, work: Work) -> bool:
        """Whether it is a script of a shell session in a workspace."""
        is_script = isinstance(work, Program) and self.language == "shell"
        return is_script and bool(self.policy.workspace)

    def command_for(self, work: Work) -> Command:
        if isinstance(work, Program):
            return as_shell_command(work)
        assert isinstance(work, Command)
        return work

    def begin(self, run: Run, supervisor: Supervisor) -> None:
        self._processes.update_proc()
        self._input = InputPipe(run.stdin, supervisor.loop)
        if self.jobs and "memory" not in self.approximate:
            self._processes.exceeded()  # What the kernel counted between runs was the jobs' doing.
            self._processes.refused_forks()
        self.proxy.begin(run, supervisor)
        outputs = self.jobs.lend_outputs(run) if self.jobs else []
        supervisor.send(run.order, self._input.far_end, *outputs)

    def end(self, supervisor: Supervisor) -> None:
        pipe, self._input = self._input, None
        if pipe:
            pipe.close()
        self.proxy.end()
        if self.jobs:
            self.jobs.collect_output()

    def take_report(self, report: Report, run: Run | None) -> bool:
        count = report.body if isinstance(report, LeftoversKilled) else b""
        if run and count.isdigit() and len(count) < 9 and not run.notes[1:]:
            run.notes.append(leftovers_killed(int(count)))
            return True
        return bool(self.jobs and self.jobs.take(report))

    @property
    def has_jobs(self) -> bool:
        return bool(self.jobs and self.jobs.active)

    @property
    def jobs_must_wait(self) -> bool:
        return bool(self.jobs and self.jobs.is_ahead_of_its_share)

    def new_gauges(self) -> tuple[processes.Processes, Meter, str]:
        """For the jobs, whose readings must not disturb a run's. The last is the guest's /proc."""
        spec = self.worker.spec
        assert isinstance(spec, NativeSpec)
        cgroup = spec.cgroup(self.worker.pid)
        watcher = processes.Processes(self.policy, self._proc, cgroup, self.worker.handles[1])
        folder = f"/proc/self/fd/{self._proc}"
        return watcher, meters.meter_for(cgroup, folder), folder

    def ports(self, supervisor: Supervisor) -> Ports:
        """The way into the sandbox's network. For any thread but the loop's."""
        return self.network.ports(supervisor)

    def lease(self, lease: Lease, supervisor: Supervisor) -> None:
        supervisor.send(lease._with(until=0) if self._processes.gives_way() else lease)

    def process_folders(self) -> list[str]:
        return self._processes.folders()

    def exceeded(self, *, final: bool = False) -> str | None:
        return self._processes.exceeded()

    def refused_forks(self) -> bool:
        return self._processes.refused_forks()

    def explain(self, run: Run, exit_code: int, met: list[str]) -> str | None:
        from fumehood.sandbox.tiers.native.refusals import explain, last_words

        said = last_words(run.output.whole("stdout"), run.output.whole("stderr"))
        return explain(self.policy, exit_code, said, met)

    def kill(self) -> None:
        super().kill()
        # Process 1 dies with bubblewrap, and is reported dead only once all the others are.
        readable(self.process_1, _DEATH_SECONDS)

    def close(self, *, wait: bool) -> None:
        if self.worker.handles and self.worker.is_ours:
            self.kill()
            self._processes.remove_cgroup()  # The fork parent would, unless it has been killed.
        super().close(wait=wait)


TIER = NativeTier


def _forbidden(cause: str) -> SandboxError:
    from fumehood.sandbox.tiers.native import forbidden

    return forbidden.error(cause)


def _find_bubblewrap(policy: Policy) -> str:
    for folder in (*os.get_exec_path(), "/usr/bin"):
        path = os.path.join(folder, "bwrap")
        ways = (folder, os.path.realpath(folder)) if policy.workspace else ()
        if any(within(each, policy.workspace or "") for each in ways):
            continue  # An activated virtual environment puts a guest's folder on the PATH.
        if os.path.isabs(path) and os.access(path, os.X_OK):
            return path
    raise SandboxError("the native tier needs bubblewrap. Install it: apt install bubblewrap")


_versions: dict[str, str] = {}


def _version(program: str) -> str:
    if program not in _versions:
        import subprocess

        answer = subprocess.run([program, "--version"], capture_output=True)
        _versions[program] = answer.stdout.decode(errors="replace").strip().rpartition(" ")[2]
    return _versions[program]


def _refuse_unenforceable(policy: Policy) -> None:
    if policy.packages and not policy.allow_native:
        raise PolicyError(
            "packages: these are for WebAssembly guests. Use venv on the native tier."
        )
