"""A daemon with a tokens file, and a client for each of its users."""

import copy
from contextlib import ExitStack, contextmanager

import httpx

from fumehood.server import tokens_file
from tests.server.daemons import Served


@contextmanager
def serving(folder, settings, *flags, **options):
    """`settings` has, by user, the lines of their table. Yields each one's view of the daemon."""
    path, tokens = folder / "tokens.toml", {}
    for name, lines in settings.items():
        tokens[name] = tokens_file.add(str(path), name)
        path.write_text(f"{path.read_text()}{lines}\n")
    flags = ("--tokens", path, "--timeout", 120, "--drain", 0, *flags)
    with (
        Served(*flags, env={"FUMEHOOD_TOKEN": "not-a-users-token"}, **options) as daemon,
        ExitStack() as clients,
    ):
        daemon.path, daemon.clients = path, clients
        yield [with_token(daemon, token) for token in tokens.values()]


def with_token(daemon, token):
    view, headers = copy.copy(daemon), {"Authorization": f"Bearer {token}"}
    view.token, view.where = token, {"url": daemon.url, "token": token}
    client = httpx.Client(base_url=daemon.url, headers=headers, trust_env=False, timeout=120)
    view.http = daemon.clients.enter_context(client)
    return view
