"""The real SDK, with its image store and database, against a stand-in for the microVM."""

import asyncio

import pytest

from fumehood.backends import registry
from fumehood.backends.interface import BackendError, Limits, Mount, Outcome, Spec
from tests.backends.hosted.guests import past_a_deadline, python, run_in_background, sleeper

pytestmark = pytest.mark.parametrize("name", ["microsandbox"])


def stored():
    """The images and sandboxes that the SDK knows of."""
    import microsandbox

    async def listing():
        return await microsandbox.Image.list() + (await microsandbox.Sandbox.list()).sandboxes

    return asyncio.run(listing())


def test_profiles_limits_and_mounts(backend, service, tmp_path):
    assert backend.missing() is None
    assert backend.stand_in and backend.engine().name == "stand-in" and not backend.remote
    (tmp_path / "given").write_text("hello")
    with backend.create(Spec(mounts=(Mount(str(tmp_path)),))) as sandbox:
        given = f"{backend.guest_path(str(tmp_path))}/given"
        assert sandbox.run(python(f"print(open({given!r}).read())")) == Outcome(0, b"hello\n")
        assert b"Read-only" in sandbox.run(python(f"open({given!r}, 'w')")).stderr
        assert sandbox.run(python("import os; os.write(1, b'\\xff'); exit(3)")) == Outcome(
            3, b"\xff"
        )
    limits = Limits(memory=128 << 20, processes=32, disk=16 << 20)
    with backend.create(Spec("hardened", limits)) as sandbox:
        most = "import resource; print(resource.getrlimit(resource.RLIMIT_NPROC))"
        assert sandbox.run(python(most)).stdout == b"(32, 32)\n"
    default, hardened = service.created
    assert default["network"]["config"]["policy"]["rules"]
    assert default["bootstrap"]["security_profile"] == "default"
    assert default["lifecycle"]["max_duration_secs"] == 900
    assert hardened["network"]["config"]["policy"] == {
        "default_egress": "deny",
        "default_ingress": "deny",
        "rules": [],
    }
    assert hardened["bootstrap"]["security_profile"] == "restricted"
    assert hardened["memory_mib"] == 128
    assert past_a_deadline(backend) == Outcome(None, b"awake\n", stopped_by="timeout")
    assert not service.machines
    assert len(stored()) == 1
    backend.close()
    assert not stored()
    assert not [file for file in service.home.glob("cache/**/*") if file.stat().st_size > 1 << 20]


def test_nothing_is_left_however_it_ends(backend, service):
    with backend.create(Spec()) as sandbox, backend.create(Spec()):
        running = run_in_background(sandbox)
        mine, other = (made["pid"] for made in service.created)
        assert mine in sandbox.processes() and other not in sandbox.processes()
        sandbox.kill()
        assert running.result(60) == Outcome(None, b"awake\n")
        assert len(service.machines) == 1

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), backend.create(Spec()) as sandbox:
        sandbox.run(sleeper(), interrupt)
    assert not service.machines

    service.fail("drop")
    with pytest.raises(BackendError, match="connection failed"), backend.create(Spec()) as sandbox:
        sandbox.run(sleeper())
    assert not service.machines

    service.fail("no-boot")
    with pytest.raises(BackendError, match="did not boot"):
        backend.create(Spec())
    assert not service.machines and len(stored()) == 1


def test_the_real_msb_boots_or_says_why_not(name, service, monkeypatch):
    import microsandbox

    monkeypatch.setenv("MSB_PATH", str(service.real_msb))
    service.connect()
    with registry.load(name) as backend:
        assert not backend.stand_in
        assert backend.engine().version == microsandbox.version()
        if problem := backend.missing():
            assert problem.startswith("It needs KVM (") and "msb does not run" not in problem
        else:
            with backend.create(Spec()) as sandbox:
                assert sandbox.run(python("print(6 * 7)")).stdout == b"42\n"
    assert not service.created and not service.machines and not stored()
