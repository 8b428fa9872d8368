"""Links that sign one browser tab in to the demo.

A browser keeps every address in its history, whatever the page does afterwards. So a link holds
not the token but a code, which the page trades for the token once.
"""

import hashlib
import os
import secrets
import sys
import threading
import time

from fumehood.server.refusal import Refusal

LIFETIME_MINUTES = 10
# Without one of these, `webbrowser` would start a text browser in the daemon's terminal.
_SIGNS_OF_A_BROWSER = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
# By the digest of a code: its token, and when it expires.
_unused: dict[bytes, tuple[str, float]] = {}


def invite(url: str, token: str | None, *, browser: bool) -> str:
    """The demo's address for the daemon's greeting. With `browser`, it is opened too.

    A code is printed only to a terminal, or where the browser that was asked for is missing.
    """
    plain = f"{url}/"
    if browser and any(map(os.environ.get, _SIGNS_OF_A_BROWSER)):
        threading.Thread(target=_open, args=(_link(plain, token),), daemon=True).start()
        return plain
    if browser:
        print("fumehood: there is no display. Open the demo's link yourself.", file=sys.stderr)
    return _link(plain, token) if browser or sys.stdout.isatty() else plain


def redeem(code: str) -> str:
    token, expiry = _unused.pop(_digest(code), ("", 0.0))
    if not token or time.monotonic() > expiry:
        raise Refusal(
            "token", f"this link has been used, or is over {LIFETIME_MINUTES} minutes old"
        )
    return token


def _link(address: str, token: str | None) -> str:
    if not token:
        return address
    code = secrets.token_urlsafe(24)
    _unused[_digest(code)] = (token, time.monotonic() + 60 * LIFETIME_MINUTES)
    return f"{address}#code={code}"


def _digest(code: str) -> bytes:
    """So that the time of a look-up says nothing of a code."""
    return hashlib.sha256(code.encode()).digest()


def _open(link: str) -> None:
    import webbrowser

    if not webbrowser.open(link):
        print(f"fumehood: no browser started. Open {link}", file=sys.stderr)
