"""A code executor for smolagents' `CodeAgent`, on either tier."""

import functools
import io
from collections.abc import Callable
from typing import Any

from PIL import Image
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
from smolagents.utils import truncate_content

from fumehood.integrations import _workspace
from fumehood.sandbox import values
from fumehood.sandbox.api.sandbox import Sandbox, session_of
from fumehood.sandbox.broker.tools import Approve
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.tools import open_rule
from fumehood.sandbox.supervisor.displays import Display, as_text

__all__ = ["FumehoodExecutor"]

_FINAL_ANSWER = "final_answer"
_MOST_IMAGES, _MOST_PIXELS = 4, 25_000_000
_UNDONE = "This step was undone. Variables and files from earlier steps are as they were."
_INTERRUPTED = "This step was interrupted. What it had done to variables and files stays."
# Gives each tool a function of its name. A final answer ends the code in a way that
# `except Exception` cannot catch, and the host has it by then in any case.
_DEFINE_TOOLS = """
def _define(name, parameters):
    import json

    def tool(*given, **named):
        if len(given) > len(parameters):
            raise TypeError(f"{name}() takes at most {len(parameters)} arguments")
        arguments = dict(zip(parameters, given), **named)
        if name != "final_answer":
            return call_tool(name, **arguments)
        try:
            call_tool(name, **arguments)
        except TypeError:  # It is not data, so its text must do.
            call_tool(name, **json.loads(json.dumps(arguments, default=str, skipkeys=True)))
        raise SystemExit

    tool.__name__ = name
    return tool

globals().update({name: _define(name, parameters) for name, parameters in _tools.items()})
del _define, _tools
"""


class FumehoodExecutor(PythonExecutor):  # type: ignore[misc]  # smolagents ships no types.
    """Pass it to `CodeAgent` as `executor`. The agent's tools run on the host, by the policy."""

    def __init__(
        self, policy: Policy | None = None, *, approve: Approve | None = None, tier: str = "wasm"
    ) -> None:
        self._tier = tier
        self._policy, self._approve = _workspace.recovering(policy or Policy()), approve
        self._box: Sandbox | None = None
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}
        self._unsent: dict[str, Any] = {}
        self._tools_defined = False
        self._answers: list[Any] = []
        self._images: list[Image.Image] = []
        # The agent looks here for what a failed step printed.
        self.state = {"_print_outputs": ""}

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools, self._tools_defined = dict(tools), False

    def send_variables(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            try:
                values.encode(value)
            except (TypeError, ValueError) as error:
                raise SandboxError(f"the variable {name} cannot be sent: {error}") from None
        self._variables |= variables
        self._unsent |= variables

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        self._answers.clear()
        self._images = []
        box = self._prepared()
        inputs, self._unsent = self._unsent, {}
        result = box.run(code_action, inputs=inputs)
        undone = result.recovered and self._tier == "wasm"
        if undone:
            self._unsent = inputs | self._unsent  # They went back with the rest of the step.
        elif session_of(box).variables_lost:
            self._unsent, self._tools_defined = dict(self._variables), False
        failed = not result.ok and not self._answers
        shown = "".join(map(self._take_display, result.displays))
        logs = truncate_content(result.stdout + shown + ("" if failed else result.stderr))
        self.state["_print_outputs"] = logs
        if self._answers:
            return CodeOutput(output=self._answers[0], logs=logs, is_final_answer=True)
        if failed:
            lost = "" if result.session_alive else "Variables from earlier steps are gone."
            lost = _UNDONE if undone else _INTERRUPTED if result.recovered else lost
            parts = filter(None, (result.stderr.strip(), result.reason, lost))
            raise InterpreterError(truncate_content("\n".join(parts)) or f"exit {result.exit_code}")
        return CodeOutput(output=result.value, logs=logs, is_final_answer=False)

    def attach_images(self, step: Any) -> None:
        """Put this in the agent's `step_callbacks`, and its model sees the images displayed."""
        images, self._images = self._images, []
        if images:
            step.observations_images = [*(step.observations_images or ()), *images]

    def cleanup(self) -> None:
        """End the sandbox. The agent calls this when it is used in a `with` block."""
        if self._box:
            self._box.close()

    def _take_display(self, display: Display) -> str:
        """Keeps its image, if it has one, and returns its lines for the log."""
        found = (_image(each) for each in display.values() if isinstance(each, bytes))
        if len(self._images) < _MOST_IMAGES and (image := next(filter(None, found), None)):
            self._images.append(image)
            return f"[an image of {image.width} x {image.height} pixels]\n"
        return f"{as_text(display)}\n"

    def _prepared(self) -> Sandbox:
        functions = {name: self._function(name) for name in self._tools}
        policy = self._policy
        if policy.tools is not None and _FINAL_ANSWER in functions:
            rules = {rule.name: rule for rule in (open_rule(_FINAL_ANSWER), *policy.tools)}
            policy = policy.replace(tools=list(rules.values()))
        if not (self._box and self._box.alive):
            self.cleanup()
            self._box = Sandbox(policy, tools=functions, approve=self._approve, tier=self._tier)
            self._unsent, self._tools_defined = dict(self._variables), False
        if not self._tools_defined:
            # An agent may change its tools between tasks, and keeps its variables.
            session_of(self._box).set_tools(policy, functions, self._approve)
            parameters = {name: list(tool.inputs) for name, tool in self._tools.items()}
            self._box.run(_DEFINE_TOOLS, inputs={"_tools": parameters})
            self._tools_defined = True
        return self._box

    def _function(self, name: str) -> Callable[..., Any]:
        tool: Callable[..., Any] = self._tools[name]
        return functools.partial(self._answer, tool) if name == _FINAL_ANSWER else tool

    def _answer(self, tool: Callable[..., Any], /, **arguments: Any) -> None:
        self._answers.append(tool(**arguments))


def _image(data: bytes) -> Image.Image | None:
    """A guest chose these bytes, so only the common decoders see them, and only for a sane size."""
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP"))
        if image.width * image.height > _MOST_PIXELS:
            return None
        image.load()
    except Exception:
        return None
    return image
