import pytest

pytest.importorskip("inspect_ai")

import anyio
from inspect_ai.util import OutputLimitExceededError, SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

pytestmark = pytest.mark.usefixtures("bubblewrap")

# Each creates an account as root, and a sandbox has one user, who is not root.
NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
HOG = 'import time; kept = b"x" * (100 << 20); time.sleep(1000)'


def in_sandbox(check, config=None):
    async def main():
        provider = registry_find_sandboxenv("fumehood")
        environments = await provider.sample_init("test", config, {})
        try:
            await check(environments["default"])
        finally:
            await provider.sample_cleanup("test", config, environments, False)

    anyio.run(main)


@pytest.mark.parametrize("name", sorted(set(self_check.__all__) - NEED_ANOTHER_USER))
def test_upstream_suite(name):
    in_sandbox(getattr(self_check, name))


@pytest.mark.parametrize("name", sorted(NEED_ANOTHER_USER))
def test_another_user_is_refused_in_inspects_own_terms(name):
    with pytest.raises(SandboxUserUnsupportedError):
        in_sandbox(getattr(self_check, name))


def test_a_scorer_can_use_the_sandbox_after_a_time_limit():
    async def check(environment):
        with anyio.move_on_after(3) as scope:
            await environment.exec(["sh", "-c", "echo done > work; sleep 600"])
        assert scope.cancelled_caught
        assert await environment.read_file("work") == "done\n"

    in_sandbox(check)


def test_a_policy_file_sets_the_limits(tmp_path):
    (tmp_path / "policy.toml").write_text('output = "1K"')

    async def check(environment):
        with pytest.raises(OutputLimitExceededError, match="1 KiB"):
            await environment.exec(["yes"])

    in_sandbox(check, str(tmp_path / "policy.toml"))


def test_a_limit_during_one_of_inspects_own_calls_is_for_the_model_to_read(tmp_path):
    from inspect_ai.tool import ToolError

    async def check(env):
        await env.write_file("inspect-sandbox-tools", f"#!/bin/sh\nexec python -c '{HOG}'")
        await env.exec(["chmod", "+x", "inspect-sandbox-tools"])
        with pytest.raises(ToolError, match="memory = 64 MiB"):
            await env.exec(["/tmp/inspect-sandbox-tools", "exec"])
        assert not (await env.exec(["python", "-c", HOG])).success

    (tmp_path / "policy.toml").write_text('memory = "64M"\ntimeout = "10m"')
    in_sandbox(check, str(tmp_path / "policy.toml"))


@pytest.mark.parametrize(
    ("script", "words"), [("echo \0", "not text"), ("#" * 200_000, "128 KiB")], ids=["nul", "long"]
)
def test_a_command_that_linux_cannot_take_is_for_the_model_to_read(script, words):
    from inspect_ai.tool import ToolError

    async def check(env):
        with pytest.raises(ToolError, match=words):
            await env.exec(["bash", "-c", script])
        assert (await env.exec(["true"])).success

    in_sandbox(check)


def test_the_example(example):
    assert example("inspect_task.py") == "success 1.0\n"


def test_bash_session_and_text_editor(tmp_path, monkeypatch):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import solver
    from inspect_ai.tool import bash_session, text_editor
    from inspect_ai.util import sandbox

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    seen = []

    @solver
    def use_tools():
        async def solve(state, _):
            shell, editor = bash_session(), text_editor()
            await sandbox().exec(["mkdir", "work"])
            await editor(command="create", path="/tmp/work/note", file_text="one\n")
            await editor(command="str_replace", path="/tmp/work/note", old_str="one", new_str="two")
            await shell(action="type_submit", input="cd /tmp/work; kept=$((6 * 7))")
            seen.append((await sandbox().exec(["sh", "-c", "sleep 600 &"])).stderr)
            output = await shell(action="type_submit", input="echo $kept-$(cat note)-$?")
            while "-0" not in output:
                output += await shell(action="read")
            seen.append(output)
            return state

        return solve

    task = Task(dataset=[Sample(input="")], solver=use_tools(), sandbox="fumehood")
    (log,) = eval(task, model="mockllm/model", log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error.traceback
    assert "left running was killed" in seen[0]
    assert "42-two-0" in seen[1]
