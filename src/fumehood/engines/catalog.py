"""The engines that fumehood knows, and the names that each goes by."""

import re
from dataclasses import dataclass

from fumehood._base.errors import FumehoodError, suggestion


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    engine_class: str
    repositories: tuple[str, ...]
    """On GitHub. The first is where the feeds are read; the rest are its other addresses."""
    aliases: tuple[str, ...] = ()
    """Its binaries, distribution packages and usual abbreviations."""
    series_digits: int = 2
    """How many leading numbers name a branch that gets backports."""
    osv_packages: tuple[tuple[str, str], ...] = ()
    """Ecosystem and name of each package that is versioned as the engine is."""
    github_advisories: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)


ENGINES = {
    engine.name: engine
    for engine in (
        Engine("firecracker", "Firecracker", "microvm", ("firecracker-microvm/firecracker",)),
        Engine(
            "cloud-hypervisor",
            "Cloud Hypervisor",
            "microvm",
            ("cloud-hypervisor/cloud-hypervisor",),
            aliases=("clh",),
            series_digits=1,
        ),
        Engine(
            "libkrun",
            "libkrun",
            "microvm",
            ("containers/libkrun", "libkrun/libkrun"),
            aliases=("krun",),
        ),
        Engine(
            "gvisor",
            "gVisor",
            "userspace-kernel",
            ("google/gvisor",),
            aliases=("runsc",),
            series_digits=1,
            github_advisories=False,
        ),
        Engine(
            "runc",
            "runc",
            "container",
            ("opencontainers/runc",),
            osv_packages=(("Go", "github.com/opencontainers/runc"),),
        ),
        Engine("crun", "crun", "container", ("containers/crun",)),
        Engine(
            "sysbox",
            "Sysbox",
            "container",
            ("nestybox/sysbox",),
            aliases=("sysbox-ce", "sysbox-runc"),
        ),
        Engine(
            "bubblewrap", "bubblewrap", "process", ("containers/bubblewrap",), aliases=("bwrap",)
        ),
        Engine(
            "wasmtime",
            "Wasmtime",
            "wasm",
            ("bytecodealliance/wasmtime",),
            series_digits=1,
            osv_packages=(
                ("crates.io", "wasmtime"),
                ("crates.io", "wasmtime-wasi"),
                ("crates.io", "wasmtime-wasi-http"),
            ),
        ),
        Engine(
            "deno", "Deno", "language", ("denoland/deno",), osv_packages=(("crates.io", "deno"),)
        ),
    )
}


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


_BY_NAME = {_squeezed(name): engine for engine in ENGINES.values() for name in engine.names}


def try_engine(name: str) -> Engine | None:
    return _BY_NAME.get(_squeezed(name))


def find_engine(name: str) -> Engine:
    engine = try_engine(name)
    if engine is None:
        raise FumehoodError(f"{name!r} is not a known engine. {suggestion(name, list(ENGINES))}")
    return engine
