"""What the audit says of real engines."""

import os
import shutil
import subprocess
from importlib.metadata import version

import pytest

from fumehood.audit.auditor import Auditor
from fumehood.backends.local.podman import Podman
from fumehood.host import procfs
from tests.audit.made_up import by_id, having
from tests.audit.real import audit_command, audit_of
from tests.backends.engines import engine_state, installed


def names(audit):
    return [process.name for process in audit.runtime.processes]


def test_bubblewrap_with_proc_leaks_and_has_no_filter():
    audit = audit_of("bubblewrap")
    assert (audit.runtime.engine, audit.runtime.engine_class) == ("bubblewrap", "process")
    assert audit.build.version == installed("bubblewrap").engine().version
    assert {"kernel-version", "cpuinfo-model", "uptime"} <= having(audit.identifiers, "leak")
    assert (audit.wall.filtered_threads, audit.wall.threads) == (0, 2)
    assert by_id(audit.wall.layers)["seccomp"].availability in ("absent", "inherited")
    assert audit.egress.verdict == "closed"


def privileged_flags():
    """Docker 20.10 cannot start `--privileged` on a host that lacks any one capability.

    There, the flag is spelt out: all that the host has, no filter, and nothing masked.
    """
    ours = procfs.inspect(os.getpid()).threads[0].bounding
    if ours & (ours + 1) == 0:
        return "--privileged"
    listed = subprocess.check_output(["setpriv", "--list-caps"], text=True).split()
    lacking = [f"--cap-drop {name}" for bit, name in enumerate(listed) if not ours >> bit & 1]
    unconfined = [f"--security-opt {what}=unconfined" for what in ("seccomp", "systempaths")]
    return " ".join(["--cap-add ALL", *lacking, *unconfined])


def test_dockers_default_differs_from_privileged(image, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_IMAGE", image)
    before = engine_state("docker")
    default = audit_of("docker")
    assert engine_state("docker") == before
    privileged = audit_command(f"docker run --rm {privileged_flags()} --pull never {image}")

    for audit in (default, privileged):
        assert (audit.runtime.engine, audit.runtime.manager) == ("runc", "containerd")
        assert names(audit) == ["docker", "containerd-shim", "python3"]
        assert audit.egress.link_local_routed
    assert (default.runtime.privileged, privileged.runtime.privileged) == (False, True)
    assert (default.wall.filtered_threads, privileged.wall.filtered_threads) == (1, 0)
    gained = {"bpf", "mount_tmpfs", "keyctl_add_key", "proc_sys_kernel_printk_w"}
    assert gained <= having(default.primitives, "blocked") & having(
        privileged.primitives, "reachable"
    )
    assert default.egress.verdict == "open"
    assert {"ip-addr", "ip-route", "hostname-cmd"} <= having(default.identifiers, "virtualized")
    marks = {layer.id: layer.availability for layer in default.wall.layers}
    assert [marks[n] for n in ("seccomp", "no-new-privs", "memory-limit")] == [
        "default",
        "opt-in",
        "opt-in",
    ]
    assert default.build.package and default.build.version


def test_attaching_to_one_container_leaves_out_the_daemon_and_other_containers(image):
    def docker(*words):
        return subprocess.check_output(["docker", *words], text=True).strip()

    waits = ("python3", "-c", "import time; time.sleep(600)")
    run = ("run", "--detach", "--rm", "--pull", "never")
    ids = [docker(*run, *flags, image, *waits) for flags in (("--memory", "64m"), ())]
    try:
        audit = Auditor().attach(int(docker("inspect", "--format", "{{.State.Pid}}", ids[0])))
    finally:
        docker("rm", "--force", *ids)
    assert (audit.runtime.engine, names(audit)) == ("runc", ["containerd-shim", "python3"])
    assert "64 MiB" in by_id(audit.wall.layers)["memory-limit"].reason
    assert (audit.egress.verdict, audit.egress.link_local_routed) == ("routed", True)


def test_podmans_runtime_is_read_from_conmon():
    audit = audit_of("podman", "hardened")
    assert (audit.runtime.engine, audit.runtime.manager) == ("runc", "podman")
    assert audit.egress.verdict == "closed"
    assert by_id(audit.qualifications)["hardening"].verdict == "met"


def test_podmans_privileged_flag_is_seen_in_what_the_guest_holds():
    installed("podman")
    with Podman(["--privileged", "--user", "65534"]) as podman:
        podman.profiles = ("default",)
        audit = Auditor().start(podman)
    assert audit.runtime.privileged
    assert "--privileged" in by_id(audit.qualifications)["escape"].findings[0].fix


def test_gvisors_sentry_is_filtered_on_every_thread_and_its_old_build_is_flagged():
    audit = audit_of("gvisor")
    assert (audit.runtime.engine_class, audit.runtime.kernel) == ("userspace-kernel", "userspace")
    processes = {process.name: process for process in audit.runtime.processes}
    sentry = processes["runsc-sandbox"]
    assert sentry.filtered_threads == sentry.threads > 1
    assert sentry.faces_guest and processes["runsc-gofer"].faces_guest
    assert not processes["runsc"].faces_guest
    assert audit.wall.filtered_threads == audit.wall.threads
    assert {"kernel-version", "uptime"} <= having(audit.identifiers, "virtualized")
    assert {row.kernel for row in audit.primitives} == {"userspace"}
    # Debian's build is from 2022.
    assert audit.build.releases_behind > 100
    assert "CVE-2025-2713" in by_id(audit.build.advisories)
    assert by_id(audit.qualifications)["patching"].verdict == "unmet"


def test_gvisor_behind_a_container_manager_is_found_by_the_guests_host_name(tmp_path):
    installed("gvisor")
    (tmp_path / "runsc").write_text(
        f'#!/bin/sh\nexec {shutil.which("runsc")} --network=none "$@"\n'
    )
    (tmp_path / "runsc").chmod(0o755)
    with installed("podman") as podman:
        run = f"podman --runtime {tmp_path}/runsc run --rm --network none --pull never"
        image, before = podman._image(), engine_state("podman")
        audit = audit_command(f"{run} {image}")
        assert engine_state("podman") == before
    assert (audit.runtime.engine, audit.runtime.manager) == ("gvisor", "podman"), audit.runtime


def test_qemus_filter_is_opt_in():
    audit = audit_of("qemu")
    assert (audit.runtime.engine, audit.runtime.engine_class) == ("qemu", "microvm")
    seccomp = by_id(audit.wall.layers)["seccomp"]
    assert (seccomp.state, seccomp.availability) == ("off", "opt-in")
    assert by_id(audit.identifiers)["boot-id"].verdict == "virtualized"
    bpf = by_id(audit.primitives)["bpf"]
    assert (bpf.verdict, bpf.kernel) == ("reachable", "guest")
    assert audit.build.version and audit.build.standing == "not-known"
    assert audit.build.host_kernel is None


def test_deno_refuses_everything_and_has_no_second_wall():
    audit = audit_of("deno")
    assert (audit.runtime.engine, audit.runtime.engine_class) == ("deno", "language")
    assert audit.build.version == installed("deno").engine().version
    assert "boot-id" in having(audit.identifiers, "unreadable")
    assert (audit.egress.verdict, audit.wall.filtered_threads) == ("closed", 0)


@pytest.mark.parametrize("name", ["fumehood", "fumehood-js"])
def test_fumehood_leaks_nothing_reaches_nothing_and_is_filtered_on_every_thread(name):
    audit = audit_of(name)
    assert (audit.runtime.engine, audit.runtime.engine_class) == ("wasmtime", "wasm")
    assert audit.build.version == version("wasmtime")
    for rows, held in (
        (audit.identifiers, {"unreadable", "virtualized"}),
        (audit.primitives, {"blocked", "absent"}),
    ):
        assert {row.id for row in rows if row.verdict not in held and not row.untestable} == set()
    assert "ptrace_traceme" in {row.id for row in audit.primitives if row.worker == "blocked"}
    assert audit.wall.filtered_threads == audit.wall.threads >= 1
    assert audit.wall.no_new_privs
    assert by_id(audit.wall.layers)["rlimits"].state == "on"
    assert audit.egress.verdict == "closed"


def test_the_native_tier_closes_the_primitives_but_shows_the_kernel_that_it_shares():
    audit = audit_of("fumehood-native")
    assert (audit.runtime.engine, audit.runtime.kernel) == ("bubblewrap", "host")
    assert {"kernel-version", "uptime"} <= having(audit.identifiers, "leak")
    # What uname, sysinfo, the clock and the mount table tell. The rest is hidden or made up.
    known = {"kernel-version", "uptime", "meminfo-total", "loadavg", "self-mountinfo"}
    assert having(audit.identifiers, "leak") <= known
    assert all(row.untestable for row in audit.identifiers if row.verdict == "inconclusive")
    assert "/proc" not in by_id(audit.identifiers)["meminfo-total"].reason
    assert {each.kind for each in audit.shared if each.standing in ("open", "way")} <= {"proxy"}
    assert {row.verdict for row in audit.primitives if not row.untestable} == {"blocked", "absent"}
    assert not any(row.worker for row in audit.primitives)
    assert (audit.egress.verdict, audit.wall.filtered_threads) == ("closed", audit.wall.threads)
    assert by_id(audit.qualifications)["escape"].verdict != "met"


def test_pyodides_bridge_is_named_and_nothing_behind_it_is_called_closed():
    audit = audit_of("pyodide")
    assert audit.runtime.engine_class == "language"
    assert ("bridge", "js") in {(each.kind, each.name) for each in audit.shared}
    rows = [audit.egress, *audit.identifiers, *audit.primitives]
    assert {row.verdict for row in rows} <= {"inconclusive", "leak", "open"}
