"""The flags that `fumehood serve` and `fumehood mcp` share."""

import importlib.util
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

from fumehood._base.errors import FumehoodError
from fumehood._base.units import format_size, parse_duration, parse_size
from fumehood.cli._policy_flags import add_policy_flags, policy_from
from fumehood.client._connection import DEFAULT_PORT
from fumehood.sandbox.errors import require_linux
from fumehood.sandbox.policy.model import Policy
from fumehood.server.capacity import Capacity

_SERVER_MODULES = ("fastapi", "fastapi_offline", "httptools", "prometheus_client", "uvicorn")
# By flag: the field of Capacity, what it takes, the least, the most, and its help.
_CAPACITY = {
    "--max-runs": ("runs", "N", 1, 4096, "runs at once"),
    "--max-queue": ("queue", "N", 0, 100_000, "runs that may wait for a turn"),
    "--max-sessions": ("sessions", "N", 1, 100_000, "open sessions"),
    "--max-snapshots": ("snapshots", "N", 0, 100_000, "snapshots kept"),
    "--snapshot-memory": ("snapshot_memory", "SIZE", 1 << 20, 1 << 40, "what they may take"),
    "--max-jobs": ("jobs", "N", 0, 100_000, "background jobs"),
    "--max-connections": ("connections", "N", 0, 100_000, "tunnels to exposed ports"),
    "--idle-timeout": ("idle_timeout", "SECONDS", 0.1, 30 * 86400, "closes an unused session"),
    "--max-body": ("body", "SIZE", 1 << 10, 1 << 30, "one request, or one file put"),
    "--warm": ("warm", "N", 1, 1024, "workers kept ready for each language in use"),
    "--drain": ("drain", "SECONDS", 0, 86400, "how long runs may go on after SIGTERM"),
}
_READERS: dict[str, Callable[[str], float]] = {
    "N": int,
    "SECONDS": parse_duration,
    "SIZE": parse_size,
}


def add_server_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("address")
    group.add_argument("--host", metavar="ADDRESS", help="where to listen (default 127.0.0.1)")
    group.add_argument(
        "--port",
        metavar="N",
        type=_bounded("N", 0, 65535),
        help=f"the port, or 0 for a free one (default {DEFAULT_PORT})",
    )
    group.add_argument("--socket", metavar="PATH", help="listen on a Unix socket instead")
    group.add_argument(
        "--server-name",
        metavar="NAME",
        action="append",
        help="a host name by which clients reach this server (repeatable)",
    )
    group.add_argument(
        "--tokens", metavar="FILE", help="serve the users in this file; see `fumehood token`"
    )
    group = parser.add_argument_group("capacity")
    for flag, (field, kind, least, most, text) in _CAPACITY.items():
        default = getattr(Capacity, field)
        group.add_argument(
            flag,
            dest=field,
            metavar=kind,
            type=_bounded(kind, least, most),
            default=default,
            help=f"{text} (default {_show(kind, default)})",
        )
    add_policy_flags(parser)
    parser.add_argument(
        "--allow-native",
        action="store_true",
        help="also offer the native tier, which shares the host's kernel",
    )


def require_extra(extra: str) -> None:
    require_linux()
    modules = (*_SERVER_MODULES, "mcp") if extra == "mcp" else _SERVER_MODULES
    if not all(map(importlib.util.find_spec, modules)):
        raise FumehoodError(
            f"this needs the {extra} extra. In fumehood's folder, run: pip install '.[{extra}]'"
        )


def settings_from(flags: dict[str, Any]) -> tuple[Policy, Capacity]:
    policy = policy_from(flags)
    if flags["allow_native"]:
        policy = policy.replace(allow_native=True)
    return policy, Capacity(**{field: flags[field] for field, *_ in _CAPACITY.values()})


def serve_http(flags: dict[str, Any], *, mcp: bool) -> int:
    from fumehood.server.daemon import serve
    from fumehood.server.http.listening import on_path, on_port

    host, port = flags["host"] or "127.0.0.1", flags["port"]
    if not flags["socket"]:
        listening = on_port(host, DEFAULT_PORT if port is None else port)
    elif flags["host"] or port is not None:
        raise FumehoodError("give either --socket, or --host and --port")
    else:
        listening = on_path(flags["socket"])
    names = [host, *(flags["server_name"] or ())]
    serve(
        *settings_from(flags),
        listening,
        names=names,
        mcp=mcp,
        open_demo=bool(flags.get("open")),
        tokens_path=flags["tokens"],
    )
    return 0


def _bounded(kind: str, least: float, most: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            if least <= (amount := _READERS[kind](text)) <= most:
                return amount
        except (ValueError, FumehoodError):
            pass
        raise ArgumentTypeError(
            f"{text!r} is not between {_show(kind, least)} and {_show(kind, most)}"
        )

    return read


def _show(kind: str, amount: float) -> str:
    return format_size(amount) if kind == "SIZE" else str(amount)
