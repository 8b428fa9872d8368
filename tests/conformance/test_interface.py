import inspect

import pytest

import fumehood
from fumehood import client

# What only a daemon has a use for.
REMOTE_PARAMETERS = {"url", "token", "labels"}
REMOTE_MEMBERS = {"attach", "detach", "id", "labels"}


def shape(member):
    if not callable(member):
        return "attribute"
    found = inspect.signature(member).parameters.values()
    shared = [(p.name, p.kind, p.default) for p in found if p.name not in REMOTE_PARAMETERS]
    return inspect.iscoroutinefunction(member), shared


def members(kind):
    names = {name for name in dir(kind) if not name.startswith("_")} - REMOTE_MEMBERS
    return {name: shape(getattr(kind, name)) for name in names}


@pytest.mark.parametrize("name", ["Sandbox", "AsyncSandbox", "Snapshot", "Job", "AsyncJob"])
def test_the_client_has_every_member_with_the_same_parameters(name):
    near, far = getattr(fumehood, name), getattr(client, name)
    assert members(far) == members(near)
    assert shape(far) == shape(near) or name.endswith("Job")  # Users never make one.


def test_run_has_the_same_parameters():
    assert shape(client.run) == shape(fumehood.run)
