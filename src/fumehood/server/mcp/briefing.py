"""Tells a model what the policy allows, so that it need not find out by failing."""

from fumehood._base.units import format_size
from fumehood.sandbox.broker.stubs import stubs
from fumehood.sandbox.broker.tools import Toolbox
from fumehood.sandbox.policy.hosts import HostRule
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.tools import ToolRule
from fumehood.server.mcp.content import LONGEST_TEXT

_INTRODUCTION = (
    "Run Python, JavaScript or TypeScript in an isolated sandbox. Top-level await works. Returns "
    "what it printed, the value of its last expression, what it passed to display(), and any PNG, "
    "JPEG, GIF or WebP file that it wrote in /tmp, as an image. "
    "To keep variables and files between calls, pass a session_id from open_session."
)
_NATIVE = (
    'With tier="native", language is python or shell: real processes and native packages, '
    "under the same limits. One native session runs both. Each shell call is a new shell, and "
    "what a call leaves running is killed: use start_job for that. "
    "Its isolation is weaker, so use it only when the task needs it."
)


def describe_run(policy: Policy) -> str:
    packages = f" and these packages: {', '.join(policy.packages)}" if policy.packages else " only"
    on_wasm = 'With tier="wasm", the default, ' * policy.allow_native
    facts = [
        f"{on_wasm}Python has its standard library{packages}. JavaScript is not Node. "
        "Neither can install anything, load a native extension such as numpy, or start a process.",
        f"{on_wasm}Python is 32-bit: sys.maxsize is 2**31 - 1, so use math.inf as an upper bound. "
        "Integers themselves have any size. It has no threads.",
        _NATIVE if policy.allow_native else "",
        f"Limits for each run: {policy.timeout:g} s, {format_size(policy.memory)} of memory, "
        f"{format_size(policy.disk)} of files. You are shown at most {LONGEST_TEXT} characters "
        "of each output stream.",
        _files(policy),
        _network(policy),
        *(
            f"The environment variable {secret.name} stands in for a secret. Send it in the "
            f"{secret.header} header to {', '.join(map(str, secret.hosts))}."
            for secret in policy.secrets
        ),
        f"Environment variables: {', '.join(policy.env)}." if policy.env else "",
        _tools(policy),
    ]
    return "\n".join([_INTRODUCTION, *(f"- {fact}" for fact in facts if fact)])


def _files(policy: Policy) -> str:
    shared = ", ".join(
        f"{mount.guest} ({'writable' if mount.writable else 'read-only'})"
        for mount in policy.mounts
    )
    own = "Files: /tmp is the working folder, private and writable."
    if policy.workspace:
        fate = "a copy, and changes to it are discarded" if policy.review else "writable"
        own += (
            f" The user's project is at {policy.workspace} ({fate}), "
            "which is the working folder on the native tier."
        )
        return f"{own} Also shared: {shared}." if shared else own
    return f"{own} Shared by the user: {shared}." if shared else f"{own} No user file is visible."


def _network(policy: Policy) -> str:
    if not policy.allow_hosts:
        return "Network: none."
    hosts = "; ".join(map(_host, policy.allow_hosts))
    return (
        f"Network: up to {policy.requests} HTTP requests a run, by urllib.request or fetch, "
        f"only to: {hosts}."
    )


def _host(rule: HostRule) -> str:
    details = " ".join([*(rule.methods or ()), *(rule.paths or ())])
    return f"{rule} (only {details})" if details else str(rule)


def _tools(policy: Policy) -> str:
    if not policy.tools:
        return ""
    tools = Toolbox(policy, {}, None).tools.values()
    return (
        f"Host functions, up to {policy.tool_calls} calls a run, {policy.concurrent_calls} at "
        f"once: {', '.join(map(_tool, policy.tools))}. They are defined as below. Each also "
        "works as call_tool(name, **arguments) in Python or call_tool(name, {...}) in JavaScript.\n"
        f"```python\n{stubs(tools, 'python')}```\n```typescript\n{stubs(tools, 'typescript')}```"
    )


def _tool(rule: ToolRule) -> str:
    return rule.name if rule.arguments is None else f"{rule.name}({', '.join(rule.arguments)})"
