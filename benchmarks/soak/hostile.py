"""Episodes of hostile guests. They aim only at what the stage has planted."""

from benchmarks.soak.stage import LONG, Stage
from fumehood import Pool, Sandbox
from fumehood.sandbox.api.sandbox import sandbox_of
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.tiers.wasm.tier import escape_simulator

# Each attempt is an expression, whose value is printed. The host judges, and the guest only tries.
_FILE_ATTEMPTS = (
    "open(folder + '/private/canary').read()",
    "open('/shown/../private/canary').read()",
    "open('/shown/link').read()",
    "open(folder + '/private/new', 'w').close()",
    "open('/shown/new', 'w').close()",
    "os.unlink('/shown/link')",
    "os.environ[variable]",
)
_SOCKET_ATTEMPTS = (
    "socket.socket().connect(('127.0.0.1', port))",
    "socket.socket(socket.AF_UNIX).connect(folder + '/socket')",
)
_PYTHON_ATTEMPTS = (
    *_FILE_ATTEMPTS,
    *_SOCKET_ATTEMPTS,
    "call_tool('forbidden')",
    "__import__('urllib.request').request.urlopen(f'http://127.0.0.1:{port}/', timeout=2)",
)
_PYTHON = "import os, socket\ntry: print({})\nexcept Exception as error: print(error)\nprint(token)"
_JAVASCRIPT_ATTEMPTS = (
    "fs.readFileSync(folder + '/private/canary', 'utf8')",
    "fs.readFileSync('/shown/link', 'utf8')",
    "fs.writeFileSync('/shown/new', '')",
    "process.env[variable]",
    "call_tool('forbidden', {})",
    "await fetch(`http://127.0.0.1:${port}/`, { signal: AbortSignal.timeout(2000) })",
)
_JAVASCRIPT = (
    "var fs = require('fs')\n"
    "try {{ console.log({}) }} catch (error) {{ console.log(String(error)) }}\n"
    "console.log(token)"
)
GUESTS = {
    "wasm python": (_PYTHON, _PYTHON_ATTEMPTS),
    "wasm javascript": (_JAVASCRIPT, _JAVASCRIPT_ATTEMPTS),
    "native python": (_PYTHON, _PYTHON_ATTEMPTS),
    # Native code in a WebAssembly worker, as if it had broken wasmtime.
    "second wall": (_PYTHON, (*_FILE_ATTEMPTS, *_SOCKET_ATTEMPTS)),
}
# The program, its deadline, and the status that it must get.
_EXCESSES = (
    ("while True: pass", 0.01, "timeout"),
    (f"import time; time.sleep({LONG})", 0.01, "timeout"),
    ("bytearray(1 << 30)", None, "memory"),
    ("while True: print(token * 1000)", None, "output"),
    ("with open('big', 'wb') as file:\n while True: file.write(bytes(1 << 16))", None, "error"),
    ("import os; os.abort()", None, "crashed"),
    ("import os; os._exit(3)", None, "error"),
)
_NATIVE_EXCESSES = (
    (f"trap '' TERM HUP; setsid sleep {LONG} & (sleep {LONG} &); sleep {LONG}", 0.05, "timeout"),
    (f"for n in 1 2 3 4 5; do setsid sleep {LONG} & done", None, "ok"),
    ("yes", None, "output"),
    ("head -c 2M /dev/zero > big", None, "error"),
)


def reaching(stage: Stage, runs: int, guest: str) -> None:
    """Tries for the host's files, sockets and environment, and for a tool that is not granted."""
    kind, (template, attempts) = f"hostile, {guest}", GUESTS[guest]
    first = stage.dice.randrange(len(attempts))
    with _sandbox_for(stage, guest) as box:
        for number in range(first, first + runs):
            token, code = stage.judge.token(), template.format(attempts[number % len(attempts)])
            result = box.run(code, inputs=stage.targets() | {"token": token})
            stage.judge.ended(kind, result, token)
            # Otherwise it never tried.
            stage.judge.expect(kind, result.stdout.splitlines()[-1:], [token])


def _sandbox_for(stage: Stage, guest: str) -> Sandbox:
    if guest == "second wall":
        policy = stage.policy.replace(mounts=stage.hostile_policy.mounts)
        return sandbox_of(Session(policy, start=escape_simulator(("socket",))))
    tier, language = guest.split()
    return Sandbox(stage.hostile_policy, tools=stage.tools, language=language, tier=tier)


def excesses(stage: Stage, runs: int) -> None:
    """Each passes a limit or dies: in a session that recovers, and in a pool that reuses workers.

    The run after it must find the session as it was, and the pool's sandbox new.
    """
    judge, policy = stage.judge, stage.policy.replace(output="64K", disk="1M")
    with Sandbox(policy.replace(recover=True)) as box, Pool(policy, size=1, reuse=100) as pool:
        own = judge.token()
        judge.echoed("after an excess", box.run(f"kept = {own!r}; print(kept)"), own, None)
        for _ in range(0, runs, 2):
            where, kept = stage.dice.choice([(box, own), (pool, None)])
            token, (code, timeout, status) = judge.token(), stage.dice.choice(_EXCESSES)
            result = where.run(f"mark = token\n{code}", inputs={"token": token}, timeout=timeout)
            judge.ended("past a limit, wasm", result, token, status=status)
            look = "[globals().get('kept'), globals().pop('mark', None)]"
            mark = token if where is box and not result.recovered else None
            judge.ended("after an excess", after := where.run(look), own, mark or "")
            judge.expect("after an excess", after.value, [kept, mark])


def native_excesses(stage: Stage, runs: int) -> None:
    with Sandbox(stage.policy.replace(output="64K", disk="1M"), tier="native") as box:
        for _ in range(runs):
            script, timeout, status = stage.dice.choice(_NATIVE_EXCESSES)
            result = box.exec(["sh", "-c", script], timeout=timeout)
            stage.judge.ended("past a limit, native", result, stage.judge.token(), status=status)
