"""Requests, made by a real guest."""

_FETCH = """
import os, urllib.request as web
try:
    headers = {name: value.format_map(os.environ) for name, value in headers.items()}
    with web.urlopen(web.Request(url, data, headers, method=method), **options) as response:
        outcome = response.read().decode()
except OSError as error:
    cause = error.reason if type(error).__name__ == "URLError" else error
    outcome = f"{'denied' if isinstance(cause, PermissionError) else 'failed'}: {cause}"
outcome
"""


def fetch(box, url, *, method=None, data=None, headers=None, **options):
    """The body, or "denied: ..." or "failed: ...". In a header, {NAME} is the guest's variable."""
    inputs = {"url": url, "method": method, "data": data, "headers": headers or {}}
    result = box.run(_FETCH, inputs=inputs | {"options": options})
    assert result.ok, result
    return result.value
