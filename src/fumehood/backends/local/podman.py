"""podman, with the runtime and storage that the user's containers.conf names."""

import json
import math
import os
import shutil
from dataclasses import replace
from ipaddress import ip_address
from typing import Any

from fumehood.backends.interface import Engine, Profile, Spec
from fumehood.backends.local.containers import ContainerBackend
from fumehood.backends.process import ProcessSandbox, version_of
from fumehood.backends.tools import parsing


class Podman(ContainerBackend):
    name = "podman"
    summary = "a container, with no daemon"
    supports = frozenset({"timeout", "memory", "processes", "disk", "mounts", "cpus"})
    named_only = "changes the host's networking"
    remove_flags = ("--force", "--volumes", "--time", "0")

    def missing(self) -> str | None:
        if not shutil.which("podman"):
            return "podman is not installed. Install the package podman."
        if os.environ.get("CONTAINER_HOST") or os.environ.get("CONTAINER_CONNECTION"):
            return "podman is set to use a remote service. Run fumehood beside that service."
        return None

    def engine(self) -> Engine:
        return Engine("podman", version_of("podman", "--version"))

    def create(self, spec: Spec) -> ProcessSandbox:
        # When memory runs out conmon drops a file named `oom` where it started, if it can.
        return super().create(replace(spec, workdir=spec.workdir or "/proc"))

    def flags(self, spec: Spec) -> list[str]:
        flags = super().flags(spec)
        if spec.limits.timeout is not None:
            flags += ["--timeout", str(math.ceil(spec.limits.timeout))]
        if "--read-only" in flags:
            flags.append("--read-only-tmpfs=false")  # Or /run and /var/tmp have no limit.
        if spec.profile == "hardened":
            flags.append("--http-proxy=false")
        return flags

    def owner_of_mounts(self) -> str:
        return "0:0"  # Rootless, the container's root is our own user.

    def bridge_address(self, profile: Profile) -> str | None:
        if profile == "hardened" or os.geteuid() != 0:  # Rootless, it has no bridge on the host.
            return None
        if (network := self.inspect_network("podman")) is None:
            return None
        with parsing("the output of `podman network inspect`"):
            tables: list[dict[str, Any]] = []  # How deep a gateway lies depends on the version.
            json.loads(network, object_hook=tables.append)
            if tables[-1]["name"] != "podman":
                raise ValueError
            gateways = [ip_address(str(each["gateway"])) for each in tables if each.get("gateway")]
        return next((str(each) for each in gateways if each.version == 4), None)
