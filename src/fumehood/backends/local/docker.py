"""Docker, through its own client and whichever local daemon that client is set to use."""

import ipaddress
import json
import platform
import shutil

from fumehood.backends.interface import Engine, Profile
from fumehood.backends.local.containers import ContainerBackend
from fumehood.backends.process import version_of
from fumehood.backends.tools import attempt, last_words, parsing


class Docker(ContainerBackend):
    """It has no deadline: ending the client leaves the container running."""

    name = "docker"
    summary = "a container, by a daemon"
    supports = frozenset({"memory", "processes", "disk", "mounts", "cpus"})
    named_only = "uses a daemon"

    def missing(self) -> str | None:
        if not shutil.which("docker"):
            return "docker is not installed. Install Docker Engine (on Debian, docker.io)."
        # Planted files are out of reach of a guest elsewhere, which would look like containment.
        elsewhere = "The Docker daemon is on another machine or in a VM. Run fumehood beside it."
        endpoint = attempt("docker", "context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
        if endpoint.returncode == 0 and not endpoint.stdout.startswith("unix://"):
            return elsewhere
        kernel = attempt("docker", "version", "--format", "{{.Server.KernelVersion}}")
        if kernel.returncode:
            return (
                f"No Docker daemon answers ({last_words(kernel.stderr)}). "
                "Start it, and check that you may use its socket."
            )
        return None if kernel.stdout.strip() == platform.release() else elsewhere

    def engine(self) -> Engine:
        return Engine("docker", version_of("docker", "version", "-f", "{{.Server.Version}}"))

    def bridge_address(self, profile: Profile) -> str | None:
        if profile == "hardened":
            return None
        ranges = self.inspect_network("-f", "{{json .IPAM.Config}}", "bridge")
        if ranges is None or ranges in ("null", "[]"):
            return None
        with parsing("the output of `docker network inspect`"):
            first, *others = json.loads(ranges)
            for entry in (first, *others):
                subnet = ipaddress.ip_network(str(entry["Subnet"]), strict=False)
                if subnet.version == 4:
                    # On its first start the daemon leaves out a gateway that is the first address.
                    return str(ipaddress.IPv4Address(str(entry.get("Gateway") or subnet[1])))
        return None
