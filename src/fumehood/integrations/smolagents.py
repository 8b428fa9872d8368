"""A code executor for smolagents' `CodeAgent`, on either tier."""

import hashlib
import inspect
import io
from collections.abc import Callable
from typing import Any

from PIL import Image
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
from smolagents.utils import truncate_content

from fumehood.integrations import _keys, _workspace
from fumehood.sandbox.api.sandbox import Sandbox, session_of
from fumehood.sandbox.broker.results import as_data, is_image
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
# Makes a module of _keys.py in the guest, and has each step's last value go through it.
_DEFINE_KEYS = """
def _define(source):
    import sys, types

    keys = sys.modules["_fumehood_keys"] = types.ModuleType("_fumehood_keys")
    exec(source, vars(keys))
    data = sys.modules["_fumehood_shared.data"]
    convert = getattr(data._convert, "original", data._convert)

    def packing(value, convert_key, convert_other, depth):
        if convert_other is data._repr and isinstance(value, dict):  # Not a tool's argument.
            value = keys.pack_outermost(value)
        return convert(value, convert_key, convert_other, depth)

    packing.original, data._convert = convert, packing

_define(_source)
del _define, _source
"""
_UNPACK_VARIABLES = 'globals().update(__import__("_fumehood_keys").unpack(_packed)); del _packed'
# Gives each tool a function of its name. A final answer ends the code in a way that
# `except Exception` cannot catch, and the host has it by then in any case.
_DEFINE_TOOLS = """
def _define(name, parameters, packs):
    import json
    from _fumehood_keys import pack, unpack

    def tool(*given, **named):
        if len(given) > len(parameters):
            raise TypeError(f"{name}() takes at most {len(parameters)} arguments")
        for key in parameters[: len(given)]:
            if key in named:
                raise TypeError(f"{name}() got multiple values for argument {key!r}")
        arguments = dict(zip(parameters, given), **named)
        if packs:
            arguments = {key: pack(each) for key, each in arguments.items()}
        if name != "final_answer":
            return unpack(call_tool(name, **arguments))
        try:
            call_tool(name, **arguments)
        except TypeError:  # It is not data, so its text must do.
            call_tool(name, **json.loads(json.dumps(arguments, default=str, skipkeys=True)))
        raise SystemExit

    tool.__name__ = name
    return tool

globals().update({name: _define(name, *about) for name, about in _tools.items()})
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
        self._sent_images: set[bytes] = set()  # The digests of their PNG files.
        # The agent looks here for what a failed step printed.
        self.state = {"_print_outputs": ""}

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools, self._tools_defined = dict(tools), False

    def send_variables(self, variables: dict[str, Any]) -> None:
        packed = {}
        for name, value in variables.items():
            try:
                packed[name] = as_data(self._for_guest(value))
            except (TypeError, ValueError, RecursionError) as error:
                raise SandboxError(f"the variable {name} cannot be sent: {error}") from None
        self._variables |= packed
        self._unsent |= packed

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        self._answers.clear()
        self._images = []
        box = self._prepared()
        inputs, self._unsent = self._unsent, {}
        # A run of their own, so that the step's lines keep their numbers.
        if packed := {name: each for name, each in inputs.items() if _keys.unpack(each) != each}:
            box.run(_UNPACK_VARIABLES, inputs={"_packed": packed})
        result = box.run(code_action, inputs={n: inputs[n] for n in inputs if n not in packed})
        undone = result.recovered and self._tier == "wasm"
        if undone:
            self._unsent = inputs | self._unsent  # They went back with the rest of the step.
        elif session_of(box).variables_lost:
            self._unsent, self._tools_defined = dict(self._variables), False
        failed = not result.ok and not self._answers
        shown = "".join(map(self._take_display, result.displays))
        # Such as that a server which the step started was killed. A failed step's error has both.
        note = f"fumehood: {result.reason}\n" if result.reason else ""
        logs = truncate_content(result.stdout + shown + ("" if failed else result.stderr + note))
        self.state["_print_outputs"] = logs
        if self._answers:
            return CodeOutput(output=self._answers[0], logs=logs, is_final_answer=True)
        if failed:
            lost = "" if result.session_alive else "Variables from earlier steps are gone."
            lost = _UNDONE if undone else _INTERRUPTED if result.recovered else lost
            parts = filter(None, (result.stderr.strip(), result.reason, lost))
            raise InterpreterError(truncate_content("\n".join(parts)) or f"exit {result.exit_code}")
        return CodeOutput(output=_last_value(result.value), logs=logs, is_final_answer=False)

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
        policy, approve = self._policy, self._approve and self._ask_approval
        if policy.tools is not None and _FINAL_ANSWER in functions:
            rules = {rule.name: rule for rule in (open_rule(_FINAL_ANSWER), *policy.tools)}
            policy = policy.replace(tools=list(rules.values()))
        if not (self._box and self._box.alive):
            self.cleanup()
            self._box = Sandbox(policy, tools=functions, approve=approve, tier=self._tier)
            self._unsent, self._tools_defined = dict(self._variables), False
        if not self._tools_defined:
            # An agent may change its tools between tasks, and keeps its variables.
            session_of(self._box).set_tools(policy, functions, approve)
            about = {
                name: (list(each.inputs), self._packs(name)) for name, each in self._tools.items()
            }
            inputs = {"_source": inspect.getsource(_keys), "_tools": about}
            self._box.run(_DEFINE_KEYS + _DEFINE_TOOLS, inputs=inputs)
            self._tools_defined = True
        return self._box

    def _function(self, name: str) -> Callable[..., Any]:
        def call(**arguments: Any) -> object:
            tool = self._tools[name]
            arguments = self._unpacked(name, arguments)
            for key, value in arguments.items():
                if isinstance(value, bytes) and self._stands_for_image(tool, key, value):
                    arguments[key] = _image(value) or value
            if name != _FINAL_ANSWER:
                return self._for_guest(tool(**arguments))
            self._answers.append(tool(**arguments))
            return None

        return call

    def _packs(self, name: str) -> bool:
        """Not where the policy has rules for the arguments: they must judge what the tool gets."""
        rules = self._policy.tools or ()
        return name in self._tools and all(r.arguments is None for r in rules if r.name == name)

    def _unpacked(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self._packs(name):
            return arguments
        return {key: _keys.unpack(each) for key, each in arguments.items()}

    def _ask_approval(self, name: str, arguments: dict[str, Any]) -> Any:
        assert self._approve
        return self._approve(name, self._unpacked(name, arguments))

    def _for_guest(self, value: object) -> object:
        if not is_image(type(value)):
            return _keys.pack(value)
        picture: bytes = as_data(value)
        self._sent_images.add(hashlib.sha256(picture).digest())
        return picture

    def _stands_for_image(self, tool: Any, parameter: str, data: bytes) -> bool:
        kind = tool.inputs.get(parameter, {}).get("type")
        return kind == "image" or hashlib.sha256(data).digest() in self._sent_images


def _last_value(value: object) -> object:
    try:
        return _keys.unpack(value)
    except ValueError:  # Two keys have one `repr`. Their entries are still there, as pairs.
        return value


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
