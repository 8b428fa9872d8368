"""microsandbox: a libkrun microVM on this machine, through the `microsandbox` SDK."""

import asyncio
import hashlib
import io
import json
import os
import platform
import secrets
import shutil
import tarfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fumehood.backends.hosted import base
from fumehood.backends.hosted.base import Emit, HostedBackend, HostedSandbox, show_call
from fumehood.backends.interface import BackendError, Engine, Outcome, Program, Spec
from fumehood.backends.local.rootfs import GUEST_PATH, NOBODY, RootFilesystem
from fumehood.backends.process import version_of
from fumehood.backends.tools import attempt
from fumehood.host import proctable

if TYPE_CHECKING:
    import microsandbox

T = TypeVar("T")


class Microsandbox(HostedBackend):
    name = "microsandbox"
    summary = "a libkrun microVM"
    unmeasurable = dict.fromkeys(
        ("cpu", "egress-rules", "secrets"),
        "microsandbox has a setting for this, which this backend does not use",
    )
    supports = frozenset({"timeout", "memory", "processes", "disk", "mounts"})
    remote = False
    blocks_private_addresses = ("default",)
    named_only = "adds an image to its own store"

    def __init__(self) -> None:
        super().__init__()
        if other_msb := shutil.which(base.setting("MSB_PATH") or ""):
            self.stand_in = base.STAND_IN in attempt(other_msb, "-V").stdout
        self._image: str | None = None

    def unconfigured(self) -> str | None:
        import microsandbox

        try:
            if microsandbox.default_backend_kind() != microsandbox.BackendKind.LOCAL:
                return "microsandbox is set to use its cloud. Set MSB_BACKEND=local."
            msb = microsandbox.resolve_runtime().msb_path
        except microsandbox.MicrosandboxError as error:
            return f"microsandbox has no usable runtime: {error}"
        # /dev/kvm can open and still not run a guest.
        doctor = attempt(msb, "doctor")
        if doctor.returncode:
            said = (doctor.stdout + doctor.stderr).rpartition("error: ")[2].strip().partition("\n")
            return f"It needs KVM ({said[0] or 'msb does not run'}). See `msb doctor`."
        return None

    def engine(self) -> Engine:
        import microsandbox

        if self.stand_in:
            return Engine(base.STAND_IN)
        return Engine("microsandbox", version_of(microsandbox.resolve_runtime().msb_path, "-V"))

    def prepare(self, program: Program) -> None:
        self._load_image()

    def sandbox(self, spec: Spec) -> HostedSandbox:
        return MicrosandboxSandbox(spec, self._load_image())

    def _load_image(self) -> str:
        """An image, since a folder as the root is shared and writable for all that use it."""
        import microsandbox

        with self.lock:
            if self._image:
                return self._image
            image = self._image = f"localhost/fumehood:{secrets.token_hex(5)}"
            root = RootFilesystem()
            try:
                archive = _docker_archive(root.folder(), image)
                base.uninterrupted(lambda: _wait(lambda: microsandbox.Image.load(str(archive))))
            except BaseException as error:
                self.release()
                if isinstance(error, microsandbox.MicrosandboxError | OSError):
                    raise BackendError(f"cannot load the guest's image: {error}") from None
                raise
            finally:
                root.remove()
            return image

    def release(self) -> None:
        if not (image := self._image):
            return
        import microsandbox

        self._image = None
        try:
            _wait(lambda: microsandbox.Image.remove(image))
        except microsandbox.ImageNotFoundError:
            pass
        except microsandbox.MicrosandboxError as error:
            self.warn_of_leftover(f"cannot remove the image {image}: {error}")


class MicrosandboxSandbox(HostedSandbox):
    def __init__(self, spec: Spec, image: str) -> None:
        super().__init__(spec)
        self._image = image
        self._box: microsandbox.Sandbox | None = None

    def request(self) -> None:
        import microsandbox as sdk

        limits = self.spec.limits
        disk = None if limits.disk is None else base.mebibytes(limits.disk)
        options: dict[str, Any] = {"ephemeral": True, "max_duration": base.LIFETIME_SECONDS}
        if limits.memory is not None:
            options["memory"] = base.mebibytes(limits.memory)
        # Each of the SDK's objects, beside the call that makes it: their own texts run to pages.
        image, words = sdk.Image.oci(self._image), ["image=Image.oci(<guest image>)"]
        volumes, shown = {}, []
        if disk:
            # In memory, since its usual ext4 disk cannot be as small as a probe's limit.
            image = sdk.Image.oci(self._image, root_disk=sdk.RootDisk.tmpfs(disk))
            words = [f"image=Image.oci(<guest image>, root_disk=RootDisk.tmpfs({disk}))"]
            volumes["/tmp"] = sdk.Volume.tmpfs(size_mib=disk)
            shown.append(f"'/tmp': Volume.tmpfs(size_mib={disk})")
        for mount in self.spec.mounts:
            readonly = not mount.writable
            volumes[mount.host] = sdk.Volume.bind(mount.host, readonly=readonly)
            shown.append(f"{mount.host!r}: Volume.bind({mount.host!r}, readonly={readonly})")
        if volumes:
            words.append(f"volumes={{{', '.join(shown)}}}")
        walls: dict[str, Any] = {}
        if self.spec.profile == "hardened":
            options["user"] = f"{NOBODY}:{NOBODY}"
            walls = {"network": sdk.Network.none(), "security": sdk.SecurityProfile.RESTRICTED}
            words.append("network=Network.none(), security=SecurityProfile.RESTRICTED")
        run = ["python3 -c <guest program>"]
        if limits.processes is not None:
            run.append(f"rlimits=[Rlimit.nproc({limits.processes})]")
        self.command = ".".join(
            [
                show_call("microsandbox.Sandbox.create", *words, options=options),
                show_call("exec_stream", *run, options={"timeout": limits.timeout}),
            ]
        )
        options |= walls | {"image": image, "volumes": volumes, "pull_policy": sdk.PullPolicy.NEVER}
        self._box = _wait(lambda: sdk.Sandbox.create(self.name, **options))

    def execute(self, program: Program, timeout: float | None, emit: Emit) -> Outcome:
        return _wait(lambda: self._execute(program, timeout, emit))

    def delete(self) -> bool:
        import microsandbox

        async def destroy() -> None:
            await (await microsandbox.Sandbox.get(self.name)).destroy(force=True)

        try:
            _wait(destroy)
        except microsandbox.SandboxNotFoundError:
            pass
        self._box = None
        return True  # No request can still be on its way: the SDK makes the sandbox itself.

    def processes(self) -> list[int]:
        table = proctable.snapshot()
        ours = proctable.with_descendants([os.getpid()], table)
        machines = [process.pid for process in proctable.marked(self.name, ours)]
        return [process.pid for process in proctable.with_descendants(machines, table)]

    def cause(self, error: Exception) -> str | None:
        did_not_boot = "before agent relay" in str(error)
        return "the microVM did not boot: see `msb doctor`" if did_not_boot else None

    def is_refusal(self, error: Exception) -> bool:
        return False  # A failed boot leaves a record and a folder.

    async def _execute(self, program: Program, timeout: float | None, emit: Emit) -> Outcome:
        from microsandbox import ExecEventType, Rlimit

        assert self._box
        command, *arguments = program.argv()
        most = self.spec.limits.processes
        rlimits = [] if most is None else [Rlimit.nproc(most)]
        started = time.monotonic()
        events = await self._box.exec_stream(command, arguments, timeout=timeout, rlimits=rlimits)
        async for event in events:
            data = event.data or b""
            if event.event_type == ExecEventType.STDOUT:
                emit("stdout", data)
            elif event.event_type == ExecEventType.STDERR:
                emit("stderr", data)
            elif event.event_type == ExecEventType.FAILED:
                raise BackendError(f"cannot start {command}: {data.decode(errors='replace')}")
            elif event.event_type == ExecEventType.EXITED:
                if event.code != -1:  # Its status for a kill by any signal.
                    return Outcome(event.code)
                overdue = timeout and time.monotonic() - started >= timeout
                return Outcome(None, stopped_by="timeout" if overdue else None)
        raise BackendError(f"{base.CONNECTION_LOST}: the microVM went away")


def _wait(call: Callable[[], Awaitable[T]]) -> T:
    """The SDK's calls must be made, and not only awaited, inside an event loop."""

    async def in_loop() -> T:
        return await call()

    return asyncio.run(in_loop())


def _docker_archive(root: Path, tag: str) -> Path:
    """`root` as an image of one layer, in the form that `docker save` writes."""
    layer, archive = root.with_name("layer.tar"), root.with_name("image.tar")
    with tarfile.open(layer, "w") as tar:
        tar.add(root, ".")
    with layer.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine()),
        "os": "linux",
        "config": {"Env": [f"PATH={GUEST_PATH}"], "Labels": {"fumehood": tag}},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": [layer.name]}]
    with tarfile.open(archive, "w") as tar:
        tar.add(layer, layer.name)
        for name, document in (("config.json", config), ("manifest.json", manifest)):
            text = json.dumps(document).encode()
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))
    return archive
