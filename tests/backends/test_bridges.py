"""A bridge that cannot be looked up is not a missing one, which no probe would try."""

import os

import pytest

from fumehood.backends.interface import BackendError
from fumehood.backends.local.docker import Docker
from fumehood.backends.local.podman import Podman
from fuzz.stand_in import printing


@pytest.mark.parametrize(
    ("backend", "no_such_network"),
    [
        (Docker, "Error response from daemon: network bridge not found"),
        (Docker, "Error: No such network: bridge"),
        (Podman, "unable to find network with name or ID podman: network not found"),
    ],
)
def test_only_a_missing_network_means_no_bridge(monkeypatch, backend, no_such_network):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with printing({"inspect": ""}, f"inspect!\n{no_such_network}".encode()):
        assert backend().bridge_address("default") is None
    with (
        printing({"inspect": ""}, b"inspect!\nauthorization denied"),
        pytest.raises(BackendError, match="authorization denied"),
    ):
        backend().bridge_address("default")
