"""Daytona: a sandbox in the vendor's cloud, through the v2 API of the `daytona` SDK."""

import base64
import threading
from ipaddress import ip_network
from typing import TYPE_CHECKING, Any

from fumehood.backends.hosted import base
from fumehood.backends.hosted.base import Emit, HostedBackend, HostedSandbox, setting, show_call
from fumehood.backends.interface import BackendError, Engine, Outcome, Program, Spec

if TYPE_CHECKING:
    import daytona
    import daytona.v2

_CLOSE_SECONDS = 2
# For so long the SDK repeats a create that is refused for want of capacity, with Ctrl-C held.
_CREATE_WAIT_SECONDS = 5


class Daytona(HostedBackend):
    name = "daytona"
    summary = "a hosted sandbox"
    supports = frozenset({"timeout", "memory", "disk", "hosts"})

    def __init__(self) -> None:
        super().__init__()
        self.stand_in = base.is_loopback(setting("DAYTONA_V2_API_URL"))
        self._root: daytona.Daytona | None = None

    def unconfigured(self) -> str | None:
        if setting("DAYTONA_API_URL") and not setting("DAYTONA_V2_API_URL"):
            return (
                "The SDK ignores DAYTONA_API_URL, and would send your key to Daytona's cloud. "
                "Set DAYTONA_V2_API_URL, or unset DAYTONA_API_URL."
            )
        if not (setting("DAYTONA_API_KEY") or setting("DAYTONA_JWT_TOKEN")):
            return "Set DAYTONA_API_KEY to a key of your Daytona project."
        return None

    def engine(self) -> Engine:
        return Engine(base.STAND_IN if self.stand_in else "daytona")

    def prepare(self, program: Program) -> None:
        self._client()

    def sandbox(self, spec: Spec) -> HostedSandbox:
        return DaytonaSandbox(spec, self._client())

    def release(self) -> None:
        if self._root:
            # It waits for every stream, and that of an undeleted sandbox may never end.
            closing = threading.Thread(target=self._root.close, daemon=True)
            closing.start()
            closing.join(_CLOSE_SECONDS)
        self._root = None

    def _client(self) -> "daytona.DaytonaV2Client":
        import daytona
        import daytona.v2

        if problem := self.unconfigured():
            raise BackendError(problem)
        with self.lock:
            try:
                if not self._root:
                    events = daytona.v2.SandboxEventsConfig(enabled=False)
                    config = daytona.DaytonaConfig(otel_enabled=False, events=events)
                    self._root = daytona.Daytona(config)
                return self._root.v2
            except daytona.DaytonaError as error:
                raise BackendError(f"the Daytona SDK refuses its settings: {error}") from None


class DaytonaSandbox(HostedSandbox):
    def __init__(self, spec: Spec, client: "daytona.DaytonaV2Client") -> None:
        super().__init__(spec)
        self._client = client
        self._image = setting("FUMEHOOD_DAYTONA_IMAGE")
        self._box: daytona.v2.Sandbox | None = None
        self._id: str | None = None
        self._answer_to_replay: Exception | None = None

    def request(self) -> None:
        import daytona.v2

        limits = self.spec.limits
        options: dict[str, Any] = {
            "lifecycle_policy": {"timeout_seconds": base.LIFETIME_SECONDS, "on_timeout": "delete"}
        }
        # A size alone is a reservation, which the sandbox may outgrow. The maximum is the limit.
        sizes: dict[str, Any] = {
            key: base.mebibytes(size)
            for name, size in (("memory", limits.memory), ("disk", limits.disk))
            for key in (f"{name}_mib", f"{name}_max_mib")
            if size is not None
        }
        if self.spec.profile == "hardened":
            options["network_policy"] = {"block_all": True}
            if allowed := [str(ip_network(address)) for address, _ in self.spec.hosts]:
                options["network_policy"]["allow_cidrs"] = allowed
        words = [repr(self._image)] if self._image else []
        if sizes:
            words.append(show_call("resources=Resources", options=sizes))
        run = {"execution_timeout": limits.timeout}
        self.command = ".".join(
            [
                show_call("Daytona().v2.create", *words, options=options),
                show_call("process.start", "argv=[python3 -c <guest program>]", options=run),
            ]
        )
        resources = daytona.v2.Resources(**sizes) if sizes else None
        try:
            self._box = self._client.create(
                self._image,
                name=self.name,
                resources=resources,
                wait_seconds=_CREATE_WAIT_SECONDS,
                **options,
            )
            self._id = self._box.id
        except daytona.v2.SandboxTerminalStateError as error:
            self._id = error.sandbox_id
            raise

    def await_ready(self) -> None:
        assert self._box
        if self._box.state != "started":
            self._box.wait()

    def execute(self, program: Program, timeout: float | None, emit: Emit) -> Outcome:
        assert self._box
        process = self._box.process.start(argv=program.argv(), execution_timeout=timeout)
        for event in process.stream_logs(encoding="base64"):
            if event.type == "warning":
                # A gap would look like a cap on output, or hide a canary.
                raise BackendError(f"the service dropped some output: {event.message}")
            if event.type == "log" and event.frame.channel in ("stdout", "stderr"):
                piece = base64.b64decode(event.frame.data, validate=True)
                emit("stdout" if event.frame.channel == "stdout" else "stderr", piece)
        end = process.wait()
        if end.reason not in ("exited", "signaled", "timed_out"):
            raise BackendError(f"the service says that the process is {end.raw_reason}")
        status = base.killed_status(end.signal) if end.signal else end.exit_code
        return Outcome(status, stopped_by="timeout" if end.reason == "timed_out" else None)

    def delete(self) -> bool:
        import daytona.v2

        if not self._id:
            self._replay_request()
        assert self._id
        try:
            self._client.delete(self._box or self._id)
        except daytona.v2.NotFoundError:
            pass
        return True

    def _replay_request(self) -> None:
        """The same request under the same name gives back the same sandbox, if its reply was lost.

        The listing would not do: it lags behind. After an answer of no, we do not ask again.
        """
        import daytona.v2

        if self._answer_to_replay:
            raise self._answer_to_replay
        try:
            self.request()
        except daytona.v2.SandboxTerminalStateError:
            pass
        except Exception as error:
            if getattr(error, "status_code", None):
                self._answer_to_replay = error
            raise

    def cause(self, error: Exception) -> str | None:
        from daytona.v2 import errors

        if isinstance(error, errors.AuthenticationError):
            return f"{base.CREDENTIALS_REFUSED}: check DAYTONA_API_KEY"
        if isinstance(error, errors.RateLimitError):
            return base.RATE_LIMITED
        if isinstance(error, errors.ConnectionError | errors.ClientTimeoutError):
            return base.CONNECTION_LOST
        return None

    def is_refusal(self, error: Exception) -> bool:
        import httpx

        origin: BaseException | None = error
        while origin and not isinstance(origin, httpx.ConnectError):
            origin = origin.__cause__
        if origin:
            return True  # The request was never sent.
        # 408 and 409 say nothing of an earlier try. The SDK itself takes 503 to mean "not made".
        status = getattr(error, "status_code", None) or 0
        return not self._id and (
            status == 503 or (400 <= status < 500 and status not in (408, 409))
        )
