"""The events that open and close each run."""

import hashlib

from fumehood.sandbox.driver import Driver
from fumehood.sandbox.endings import Ending
from fumehood.sandbox.events.recorder import Recorder
from fumehood.sandbox.policy.limits import describe
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result


def record_start(
    recorder: Recorder, driver: Driver, policy: Policy, code: str, seconds: float, tools: list[str]
) -> None:
    recorder.record(
        "start",
        language=driver.language,
        code_sha256=hashlib.sha256(code.encode(errors="surrogatepass")).hexdigest(),
        policy=policy._summary() | {"timeout": seconds},
        tools=tools,
        engine=driver.tier.engine(driver.language),
        walls=list(driver.worker.walls),
    )


def record_end(
    recorder: Recorder, driver: Driver, policy: Policy, ending: Ending, result: Result
) -> None:
    if ending.limit:
        recorder.record("limit", limit=ending.limit, reason=ending.reason)
    for limit in driver.limits_met():
        reason = f"at the limit {limit} = {describe(limit, getattr(policy, limit))}"
        recorder.record("limit", limit=limit, reason=reason)
    fields = ("status", "exit_code", "stopped_by", "duration")
    recorder.record("end", **{name: getattr(result, name) for name in fields})
