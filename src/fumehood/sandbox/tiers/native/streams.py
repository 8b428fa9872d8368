"""What a native run has beside its channel: a pipe for its input, and the proxy's connections."""

from __future__ import annotations

import os
import select

from fumehood._base import sockets
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.supervisor.worker import CHUNK

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.broker.task import BrokerTask
    from fumehood.sandbox.supervisor.loop import Loop
    from fumehood.sandbox.supervisor.run import Input, Run
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.tiers.native.network import GuestNetwork

_MOST_CONNECTIONS = 32
_LONGEST_QUEUE = 1024


class InputPipe:
    """Fills with the run's standard input, as fast as the guest empties it."""

    def __init__(self, source: Input, loop: Loop) -> None:
        self._source, self._loop = source, loop
        # We keep both ends, or a guest could close its own and have SIGPIPE sent to the caller.
        self.far_end, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._await_source()

    def close(self) -> None:
        self._end_input()
        os.close(self.far_end)

    def _await_source(self) -> None:
        if self._source.descriptor < 0:
            self._on_source()
        else:
            self._loop.watch(self._source.descriptor, self._on_source)

    def _on_source(self) -> None:
        self._loop.unwatch(self._source.descriptor)
        self._unsent = self._source.read(CHUNK)
        if self._unsent:
            self._loop.watch(self._pipe, self._on_room, select.POLLOUT)
        else:
            self._end_input()

    def _on_room(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._pipe, self._unsent) :]
        except BlockingIOError:
            return
        if not self._unsent:
            self._loop.unwatch(self._pipe)
            self._await_source()

    def _end_input(self) -> None:
        if self._pipe >= 0:
            self._loop.unwatch(self._pipe)
            os.close(self._pipe)
            self._pipe = -1


class ProxyListener:
    """Takes the guest's connections to the proxy's port, and gives each to a task of the broker.

    Nothing says which process made a connection. So a run pays for all that are made during it,
    and the jobs for those between runs. While there are jobs, a connection may outlast the run.
    """

    def __init__(self, listener: int, network: GuestNetwork) -> None:
        self._listener, self._network = listener, network
        self._supervisor: Supervisor | None = None
        self._run: Run | None = None
        self._account: Run | None = None  # The jobs' budgets and tasks.
        self._over_budget: Callable[[str], None] | None = None
        self._connections: dict[sockets.Socket, Run] = {}  # By whose tasks they are served.
        self._jobs_tasks: dict[sockets.Socket, BrokerTask] = {}
        os.set_blocking(listener, False)

    def begin(self, run: Run, supervisor: Supervisor) -> None:
        self._listen(supervisor)
        self._run = run

    def end(self) -> None:
        run, self._run = self._run, None
        self._drop(lambda client: self._connections[client] is run or _has_hung_up(client))

    def drop_orphans(self) -> None:
        """Stop the work that was asked for by processes that have been killed since."""
        self._drop(lambda client: client in self._jobs_tasks and _has_hung_up(client))

    def serve_jobs(
        self, account: Run, supervisor: Supervisor, over_budget: Callable[[str], None]
    ) -> None:
        self._listen(supervisor)
        if self._account:  # Only the budgets are new.
            account.threads = self._account.threads
        self._account, self._over_budget = account, over_budget

    def stop_serving_jobs(self) -> None:
        """A run that is under way may be using any connection, so its end does the rest."""
        if self._account and self._account.threads:
            self._account.threads.close()
        self._account = self._over_budget = None
        self._drop(lambda _: False)

    def _listen(self, supervisor: Supervisor) -> None:
        if self._supervisor:
            return
        # What an earlier run left in the queue must not be served, on this one's budget.
        for _ in range(_LONGEST_QUEUE):
            if not (stale := sockets.accept(self._listener)):
                break
            stale.close()
        self._supervisor = supervisor
        supervisor.loop.watch(self._listener, self._on_connection)

    def _drop(self, is_dead: Callable[[sockets.Socket], bool]) -> None:
        idle = not (self._run or self._account)
        for client in [each for each in self._connections if idle or is_dead(each)]:
            self._hang_up(client)
        if idle and self._supervisor:
            self._supervisor.loop.unwatch(self._listener)
            self._supervisor = None

    def _hang_up(self, client: sockets.Socket) -> None:
        if self._connections.pop(client, None) and self._supervisor:
            if task := self._jobs_tasks.pop(client, None):
                task.abandon()
            client.close()
            self._supervisor.loop.watch(self._listener, self._on_connection)

    def _on_connection(self) -> None:
        from fumehood.sandbox.broker import proxy

        payer, supervisor, account = self._run or self._account, self._supervisor, self._account
        assert payer
        assert supervisor
        if (client := sockets.accept(self._listener)) is None:
            return
        self._connections[client] = account or payer
        most = max(_MOST_CONNECTIONS, payer.broker.policy.concurrent_calls)
        if len(self._connections) >= most:
            supervisor.loop.unwatch(self._listener)  # The rest wait their turn.
            payer.held_up = (
                f"all {most} connections to the broker were in use at once, so any others waited. "
                "Raise concurrent_calls for more."
            )

        def prepare() -> Callable[[BrokerTask], bytes]:
            network = self._network
            guest = proxy.GuestSide(
                lambda part: supervisor.display(payer, part),
                lambda port: network.connect_inside(supervisor, port),
                network.authority,
            )
            return proxy.prepare(client, payer.broker, guest)

        # The guest hears the end only later, so it is not the first to know if it must be stopped.
        def serve() -> None:
            supervisor.start_task(payer, prepare(), lambda _: self._hang_up(client))

        if account:
            self._serve_beside_jobs(client, prepare(), payer, account, supervisor)
        else:
            supervisor.after_output(payer, serve)

    def _serve_beside_jobs(
        self,
        client: sockets.Socket,
        work: Callable[[BrokerTask], bytes],
        payer: Run,
        account: Run,
        supervisor: Supervisor,
    ) -> None:
        from fumehood.sandbox.broker.task import BrokerTask, BudgetSpent, Threads

        def on_done() -> None:
            try:
                if client in self._connections:
                    self._jobs_tasks.pop(client).result()
            except BudgetSpent as spent:
                if payer is self._run:
                    supervisor.stop_at(spent.limit)
                elif self._over_budget:
                    self._over_budget(spent.limit)
            self._hang_up(client)

        threads = account.threads = account.threads or Threads()
        self._jobs_tasks[client] = payer.context.run(
            BrokerTask, work, lambda: supervisor.loop.submit(on_done), threads
        )


def _has_hung_up(client: sockets.Socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))
