"""How a native guest's programs find the broker, and come to trust it."""

from __future__ import annotations

import _thread

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import GUEST_LIBRARY, OWN_HOSTS, PROXY_PORT

if TYPE_CHECKING:
    import socket

    from fumehood.sandbox.broker.authority import Authority
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.tiers.native.jobs.ports import Ports


class GuestNetwork:
    """One session's. Only a policy that has the broker read requests gets an authority."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.authority: Authority | None = None
        self._ports: Ports | None = None
        self._making_ports = _thread.allocate_lock()

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        """`base` with our variables. The policy's own come last, and replace any but two."""
        proxy = f"http://127.0.0.1:{PROXY_PORT}"
        ours = {"http_proxy": proxy, "https_proxy": proxy}
        # No variable can say "all ports but these", so the broker then tells the two apart.
        direct = () if self._reaches_hosts_loopback() else OWN_HOSTS
        if direct:
            ours["no_proxy"] = ",".join(direct)
        ours |= {name.upper(): value for name, value in ours.items()}
        # These two read no proxy variable.
        options = {"NODE_OPTIONS": f"--require {GUEST_LIBRARY}/node_proxy.cjs"}
        if self._policy.allow_hosts:
            java = [f"-D{each}.proxyHost=127.0.0.1" for each in ("http", "https")]
            java += [f"-D{each}.proxyPort={PROXY_PORT}" for each in ("http", "https")]
            options["JAVA_TOOL_OPTIONS"] = " ".join(
                [*java, f"-Dhttp.nonProxyHosts={'|'.join(direct)}"]
            )
        if self._policy._reads_requests:
            from fumehood.sandbox.tiers.native import trust

            ours |= trust.VARIABLES
            options["JAVA_TOOL_OPTIONS"] += f" {trust.JAVA_OPTION}"
        given = self._policy.env
        for name, words in options.items():
            options[name] = f"{words} {given.get(name, base.get(name, ''))}".strip()
        return base | ours | given | options

    def install(self, tmp: int, worker_pidfd: int) -> None:
        """Once the sandbox is up. `tmp` is open on its /tmp."""
        self._pidfd = worker_pidfd
        if self._policy._reads_requests:
            from fumehood.sandbox.broker.authority import Authority
            from fumehood.sandbox.tiers.native import trust

            self.authority = Authority()
            trust.install(self.authority.certificate, tmp)

    def ports(self, supervisor: Supervisor) -> Ports:
        from fumehood.sandbox.tiers.native.jobs.ports import Ports

        with self._making_ports:
            self._ports = self._ports or Ports(supervisor, self._pidfd)
            return self._ports

    def connect_inside(self, supervisor: Supervisor, port: int) -> socket.socket | None:
        try:
            return self.ports(supervisor).connect(port)
        except (ConnectionRefusedError, SandboxError):
            return None

    def _reaches_hosts_loopback(self) -> bool:
        if not self._policy.allow_hosts:
            return False
        from fumehood.sandbox.policy.hosts import is_loopback

        return any(is_loopback(rule.host) for rule in self._policy.allow_hosts)
