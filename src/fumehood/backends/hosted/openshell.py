"""OpenShell: a sandbox behind the user's gateway, through the `openshell` SDK."""

import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fumehood.backends.hosted import base
from fumehood.backends.hosted.base import Emit, HostedBackend, HostedSandbox, setting, show_call
from fumehood.backends.interface import BackendError, Engine, Outcome, Program, Spec

if TYPE_CHECKING:
    import openshell

_DEADLINE_STATUS = 124
# It names no host, so none is allowed. Under `hard_requirement` a path that the image lacks is an
# error, so these are the ones of the gateway's restrictive policy that every image has.
_HARDENED_POLICY = {
    "version": 1,
    "filesystem": {
        "include_workdir": True,
        "read_only": ["/usr", "/lib", "/proc", "/dev/urandom", "/etc"],
        "read_write": ["/tmp", "/dev/null"],
    },
    "landlock": {"compatibility": "hard_requirement"},
}


class OpenShell(HostedBackend):
    """Always `remote`: a gateway on loopback may be a tunnel to a cluster."""

    name = "openshell"
    summary = "a container under a policy, behind a gateway"
    supports = frozenset({"timeout", "memory", "hosts"})
    named_only = "uses a gateway"

    def __init__(self) -> None:
        super().__init__()
        # A real gateway is often on loopback too, so a stand-in has to say what it is.
        self.stand_in = _active_gateway() == base.STAND_IN
        self._clients: list[openshell.SandboxClient] = []

    def unconfigured(self) -> str | None:
        if _active_gateway():
            return None
        return "No gateway is selected. Run `openshell gateway select`, or set OPENSHELL_GATEWAY."

    def engine(self) -> Engine:
        import grpc  # type: ignore[import-untyped]
        import openshell

        try:
            version = self._connect()[0].health().version
        except (grpc.RpcError, openshell.SandboxError, BackendError):
            version = ""  # Each probe says why.
        self.stand_in |= version == base.STAND_IN
        if self.stand_in:
            return Engine(base.STAND_IN)
        return Engine("openshell", version.removeprefix("v") or None)

    def prepare(self, program: Program) -> None:
        self._connect()

    def sandbox(self, spec: Spec) -> HostedSandbox:
        return OpenShellSandbox(spec, *self._connect())

    def release(self) -> None:
        while self._clients:
            self._clients.pop().close()

    def _connect(self) -> "list[openshell.SandboxClient]":
        """A client for requests, and one for runs: a client's time limit ends its streams too."""
        import openshell

        connect = openshell.SandboxClient.from_active_cluster
        with self.lock:
            try:
                if not self._clients:
                    self._clients = [connect(), connect(timeout=base.LIFETIME_SECONDS)]
            except (
                openshell.SandboxError,
                OSError,
                ValueError,
                TypeError,
                AttributeError,
            ) as error:
                raise BackendError(f"cannot use the OpenShell gateway: {error}") from None
            return self._clients


class OpenShellSandbox(HostedSandbox):
    def __init__(
        self, spec: Spec, client: "openshell.SandboxClient", runner: "openshell.SandboxClient"
    ) -> None:
        super().__init__(spec)
        self._client = client
        self._runner = runner
        self._workspace = setting("FUMEHOOD_OPENSHELL_WORKSPACE") or "default"

    def request(self) -> None:
        # `create` takes this message, which the SDK exports under no public name.
        from openshell._proto.openshell_pb2 import SandboxSpec

        limits = self.spec.limits
        fields: dict[str, Any] = {}
        if image := setting("FUMEHOOD_OPENSHELL_IMAGE"):
            fields["template"] = {"image": image}
        if limits.memory is not None:
            memory = f"{base.mebibytes(limits.memory)}Mi"
            fields.setdefault("template", {})["resources"] = {"limits": {"memory": memory}}
        if self.spec.profile == "hardened":
            fields["policy"] = _HARDENED_POLICY
        if self.spec.hosts:
            # A policy replaces the image's whole, so a grant has to bring the rest with it.
            policy = fields.get("policy", _HARDENED_POLICY | {"landlock": {}})
            endpoints = [
                {"host": address, "port": port, "allowed_ips": [address]}
                for address, port in self.spec.hosts
            ]
            rule = {"name": "granted", "endpoints": endpoints, "binaries": [{"path": "/**"}]}
            fields["policy"] = policy | {"network_policies": {"granted": rule}}
        create = {"workspace": self._workspace, "spec": fields}
        run = {"timeout_seconds": _whole_seconds(limits.timeout)}
        self.command = "; ".join(
            [
                show_call("SandboxClient.create", options=create),
                show_call("exec_stream", "[python3 -]", "stdin=<guest program>", options=run),
            ]
        )
        self._client.create(workspace=self._workspace, name=self.name, spec=SandboxSpec(**fields))

    def await_ready(self) -> None:
        self._client.wait_ready(self.name, workspace=self._workspace)

    def execute(self, program: Program, timeout: float | None, emit: Emit) -> Outcome:
        import openshell

        seconds = _whole_seconds(timeout)
        started = time.monotonic()
        # By standard input, since the gateway allows an argument only 32 KiB.
        for event in self._runner.exec_stream(
            self.name,
            ["python3", "-", program.marker],
            workspace=self._workspace,
            stdin=program.script.encode(),
            timeout_seconds=seconds,
        ):
            if isinstance(event, openshell.ExecChunk):
                emit("stdout" if event.stream == "stdout" else "stderr", event.data)
            else:
                status = event.exit_code
        # A death by any signal is status 1. The deadline ends only the stream, which `run` sees to.
        overdue = seconds and status == _DEADLINE_STATUS and time.monotonic() - started >= seconds
        return Outcome(status, stopped_by="timeout" if overdue else None)

    def delete(self) -> bool:
        from openshell import DeletionOutcome

        result = self._client.delete(self.name, workspace=self._workspace, allow_missing=True)
        if result.outcome not in (DeletionOutcome.COMPLETED, DeletionOutcome.ALREADY_ABSENT):
            self._client.wait_deleted(self.name, workspace=self._workspace)
        return result.outcome != DeletionOutcome.ALREADY_ABSENT

    def cause(self, error: Exception) -> str | None:
        return {
            "UNAUTHENTICATED": f"{base.CREDENTIALS_REFUSED}: run `openshell gateway login`",
            "PERMISSION_DENIED": f"{base.CREDENTIALS_REFUSED} in workspace {self._workspace!r}",
            "RESOURCE_EXHAUSTED": base.RATE_LIMITED,
            "UNAVAILABLE": base.CONNECTION_LOST,
            "DEADLINE_EXCEEDED": base.CONNECTION_LOST,
        }.get(_status_name(error))

    def is_refusal(self, error: Exception) -> bool:
        never_sent = "failed to connect to all addresses" in str(error)
        return never_sent or _status_name(error) in (
            "UNAUTHENTICATED",
            "PERMISSION_DENIED",
            "RESOURCE_EXHAUSTED",
            "INVALID_ARGUMENT",
            "ALREADY_EXISTS",
            "NOT_FOUND",
        )


def _status_name(error: Exception) -> str:
    import grpc

    return str(error.code().name) if isinstance(error, grpc.RpcError) else ""


def _whole_seconds(timeout: float | None) -> int | None:
    return math.ceil(timeout) if timeout else None


def _active_gateway() -> str | None:
    """The gateway that the SDK would use, found without the time that its import takes."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    try:
        return (
            setting("OPENSHELL_GATEWAY") or (home / "openshell/active_gateway").read_text().strip()
        )
    except (OSError, ValueError):
        return None
