"""Starts the stand-in for a backend's service, and points the vendor's SDK at it.

In a test: `with stand_in("e2b") as service: registry.load("e2b")`. Around a command:
`python -m tests.backends.hosted.stand_ins e2b,daytona fumehood bench --backend e2b`.
"""

import contextlib
import importlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

SERVICES = {
    "e2b": "E2BService",
    "daytona": "DaytonaService",
    "openshell": "OpenShellService",
    "microsandbox": "MicrosandboxService",
}
_SETTINGS = tuple(
    start + name
    for start in ("", "FUMEHOOD_")
    for name in ("E2B_", "DAYTONA_", "OPENSHELL_", "MSB_", "MICROSANDBOX_", "OTEL_")
)


def require_no_uplink():
    """Skip unless nothing that an SDK sends can leave this network namespace."""
    # Docker's bridge and its containers' links lead nowhere else. Any other interface might.
    own = ("lo", "docker", "veth", "podman", "cni-") if os.getenv("FUMEHOOD_TEST_ISOLATED") else ()
    others = [
        name for _, name in socket.if_nameindex() if name != "lo" and not name.startswith(own)
    ]
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    if others or any(route[1] == "00000000" for route in routes):
        pytest.skip("vendors' SDKs run only where there is no uplink: use .ci/isolated")


@contextlib.contextmanager
def clean_environment():
    """Without the keys, endpoints and proxies of the person who runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in list(os.environ):
            if variable.startswith(_SETTINGS) or variable.lower().endswith("_proxy"):
                patch.delenv(variable)
        yield patch


@contextlib.contextmanager
def stand_in(name):
    """The running stand-in. It skips the test where that cannot be had safely."""
    with clean_environment() as patch, _serve(name, patch) as service:
        yield service


@contextlib.contextmanager
def _serve(name, patch):
    require_no_uplink()
    pytest.importorskip(name)
    if os.geteuid() or not all(map(shutil.which, ["bwrap", "nsenter", "setpriv", "prlimit"])):
        pytest.skip("a stand-in needs bubblewrap, util-linux, and root in its namespace")
    module = importlib.import_module(f"tests.backends.hosted.{name}_service")
    with tempfile.TemporaryDirectory(prefix="stand-in-") as folder:
        service = getattr(module, SERVICES[name])(Path(folder))
        try:
            for variable, value in service.environment.items():
                patch.setenv(variable, value)
            service.connect()
            yield service
        finally:
            service.stop()


def main(names, *command):
    with clean_environment() as patch, contextlib.ExitStack() as stack:
        services = [stack.enter_context(_serve(name, patch)) for name in names.split(",")]
        status = subprocess.call(command)
        left = sum(len(service.machines) for service in services)
        made = sum(len(service.created) for service in services)
        print(f"stand-ins: {made} sandboxes made, {left} left", file=sys.stderr)
        return status or bool(left)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
