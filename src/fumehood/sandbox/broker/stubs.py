"""Declarations of the tools for a model's prompt, in Python or TypeScript.

They describe what the guest sees, which is JSON data: a dataclass is a dict, and a date is text.
"""

import builtins
import inspect
import json
import keyword
import re
import textwrap
from collections.abc import Iterable
from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema

from fumehood.sandbox.broker import annotations, results
from fumehood.sandbox.broker.signatures import Tool

Schema = dict[str, Any]

_OURS = {"ToolDenied", "ToolError", "call_tool", "display"}
_PYTHON_NAMES = {*vars(builtins), *keyword.kwlist, *_OURS}
# A test holds this to the guest's own globals.
JAVASCRIPT_NAMES = _OURS.union(
    [
        "await",
        "break",
        "case",
        "catch",
        "class",
        "const",
        "continue",
        "debugger",
        "default",
        "delete",
        "do",
        "else",
        "enum",
        "export",
        "extends",
        "false",
        "finally",
        "for",
        "function",
        "if",
        "import",
        "in",
        "instanceof",
        "new",
        "null",
        "return",
        "super",
        "switch",
        "this",
        "throw",
        "true",
        "try",
        "typeof",
        "var",
        "void",
        "while",
        "with",
        "arguments",
        "exports",
        "module",
        "require",
        "__dirname",
        "__filename",
        "atob",
        "btoa",
        "clearImmediate",
        "clearInterval",
        "clearTimeout",
        "console",
        "crypto",
        "decodeURI",
        "decodeURIComponent",
        "dispatchEvent",
        "encodeURI",
        "encodeURIComponent",
        "escape",
        "eval",
        "fetch",
        "global",
        "globalThis",
        "isFinite",
        "isNaN",
        "parseFloat",
        "parseInt",
        "performance",
        "process",
        "queueMicrotask",
        "self",
        "setImmediate",
        "setInterval",
        "setTimeout",
        "structuredClone",
        "undefined",
        "unescape",
        "constructor",
        "toString",
        "valueOf",
    ]
)
_LIMITS = {
    "minimum": ">= {}",
    "maximum": "<= {}",
    "exclusiveMinimum": "> {}",
    "exclusiveMaximum": "< {}",
    "minLength": "length >= {}",
    "maxLength": "length <= {}",
    "minItems": "length >= {}",
    "maxItems": "length <= {}",
}


def stubs(tools: Iterable[Tool], language: str) -> str:
    writer = _TypeScript() if language in ("javascript", "typescript") else _Python()
    functions = [writer.function(tool) for tool in tools]
    return "\n\n".join([*writer.records.values(), *functions]) + "\n" * bool(functions)


class _Schemas(GenerateJsonSchema):
    """pydantic's JSON Schema, but for the types that reach a guest in another form."""

    def emit_warning(self, kind: Any, detail: str) -> None:
        """They are about parts of a schema, such as defaults, that stubs do not show."""

    def field_is_present(self, field: Any) -> bool:
        can_be_passed = field.get("init") is not False
        return super().field_is_present(field) and (can_be_passed or self.mode == "serialization")

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "decimal"}

    def is_instance_schema(self, schema: Any) -> Schema:
        return {"format": "PNG"} if results.is_image(schema["cls"]) else {}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


class _Writer:
    anything: str
    binary: str
    dict_of: str
    simple: dict[str, str]

    def __init__(self) -> None:
        self.records: dict[str, str] = {}
        self._definitions: Schema = {}
        self._unfolding: set[str] = set()
        self._names: dict[str, str] = {}  # By a record's whole schema.

    def annotation(self, tool: Tool, name: str) -> str:
        mode: Literal["serialization", "validation"]
        mode = "serialization" if name == "return" else "validation"
        try:
            adapter = annotations.adapter(tool.hints.get(name, Any))
            schema = adapter.json_schema(schema_generator=_Schemas, mode=mode)
        except Exception:  # An annotation that pydantic refuses says nothing to a model either.
            return self.anything
        self._definitions = schema.pop("$defs", {})
        return self.type_of(schema)

    def type_of(self, schema: Schema) -> str:
        if "$ref" in schema:
            text = self._referred_to(schema["$ref"].rpartition("/")[2])
        elif "properties" in schema:
            text = self._record_name(schema)
        elif "enum" in schema or "const" in schema:
            text = self.choices(schema.get("enum") or [schema.get("const")])
        elif options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            text = " | ".join(dict.fromkeys(map(self.type_of, options)))
        elif schema.get("format") in ("binary", "PNG"):
            text = self.binary
        elif schema.get("type") == "array":
            items = schema.get("prefixItems") or [schema.get("items", {})]
            text = self.list_of(" | ".join(dict.fromkeys(map(self.type_of, items))))
        elif schema.get("type") == "object":
            inner = schema.get("additionalProperties")
            text = self.dict_of.format(self.type_of(inner if isinstance(inner, dict) else {}))
        else:
            text = self.simple.get(schema.get("type", ""), self.anything)
        notes = [schema["format"]] if schema.get("format") not in (None, "binary") else []
        notes += [words.format(schema[key]) for key, words in _LIMITS.items() if key in schema]
        if "description" in schema and not ("properties" in schema or "enum" in schema):
            notes.append(" ".join(schema["description"].split()))
        return self.noted(text, ", ".join(notes)) if notes else text

    def _referred_to(self, name: str) -> str:
        schema = self._definitions[name]
        if "properties" in schema:
            return self.type_of(schema)
        if name in self._unfolding:  # Only a record has a name by which it can hold itself.
            return self.anything
        self._unfolding.add(name)
        text = self.type_of(schema)
        self._unfolding.remove(name)
        return text

    def _record_name(self, schema: Schema) -> str:
        key = json.dumps(schema, sort_keys=True, default=str)
        if key not in self._names:
            name = re.sub(r"\W+", "_", schema.get("title", "Record")).strip("_")
            while name in self._names.values():  # Another class, or its other direction.
                name += "_"
            self._names[key] = name
            required = schema.get("required", ())
            fields = [(n, self.type_of(s), n in required) for n, s in schema["properties"].items()]
            self.records[name] = self.record(name, schema.get("description", ""), fields)
        return self._names[key]

    def function(self, tool: Tool) -> str:
        raise NotImplementedError

    def record(self, name: str, doc: str, fields: list[tuple[str, str, bool]]) -> str:
        """Each field is its name, its type and whether it is required."""
        raise NotImplementedError

    def choices(self, values: list[object]) -> str:
        raise NotImplementedError

    def list_of(self, item: str) -> str:
        raise NotImplementedError

    def noted(self, text: str, note: str) -> str:
        raise NotImplementedError


class _Python(_Writer):
    anything, binary, dict_of = "Any", "bytes", "dict[str, {}]"
    simple = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}  # noqa: RUF012
    simple["null"] = "None"

    def function(self, tool: Tool) -> str:
        parts = []
        for each in tool.signature:
            if each.name in tool.parameters.named[:1]:
                parts.append("*")
            stars = "**" if each.kind is each.VAR_KEYWORD else ""
            default = f" = {_default(each, repr)}" if each.default is not each.empty else ""
            parts.append(f"{stars}{each.name}: {self.annotation(tool, each.name)}{default}")
        rest = f"({', '.join(parts)}) -> {self.annotation(tool, 'return')}:\n"
        rest += self._doc(tool.doc) or "    ..."
        if tool.name.isidentifier() and tool.name not in _PYTHON_NAMES:
            return f"{'async ' * tool.is_async}def {tool.name}{rest}"
        return textwrap.indent(f"Only as call_tool({tool.name!r}, ...), by name: {rest}", "# ")

    def record(self, name: str, doc: str, fields: list[tuple[str, str, bool]]) -> str:
        types = {n: kind if required else f"NotRequired[{kind}]" for n, kind, required in fields}
        if not all(n.isidentifier() and not keyword.iskeyword(n) for n in types):
            listed = ", ".join(f"{n!r}: {kind}" for n, kind in types.items())
            return f"{name} = TypedDict({name!r}, {{{listed}}})"
        lines = [self._doc(doc)] * bool(doc) + [f"    {n}: {kind}" for n, kind in types.items()]
        return "\n".join([f"class {name}(TypedDict):", *(lines or ["    ..."])])

    def _doc(self, doc: str) -> str:
        text = doc.replace("\\", "\\\\").replace('"""', "'''").replace("\0", "\\x00")
        end = "\n" if "\n" in text or text.endswith('"') else ""
        return textwrap.indent(f'"""{text}{end}"""', "    ") if doc else ""

    def choices(self, values: list[object]) -> str:
        return f"Literal[{', '.join(map(repr, values))}]"

    def list_of(self, item: str) -> str:
        return f"list[{item}]"

    def noted(self, text: str, note: str) -> str:
        return f"Annotated[{text}, {note!r}]"


class _TypeScript(_Writer):
    anything, binary, dict_of = "any", "Uint8Array", "Record<string, {}>"
    simple = {"string": "string", "integer": "number", "number": "number"}  # noqa: RUF012
    simple |= {"boolean": "boolean", "null": "null"}

    def function(self, tool: Tool) -> str:
        parts = []
        for each in tool.signature:
            kind = self.annotation(tool, each.name)
            if each.kind is each.VAR_KEYWORD:
                parts.append("[name: string]: any")
            elif each.default is each.empty:
                parts.append(f"{each.name}: {kind}")
            else:
                default = _default(each, json.dumps)
                kind = (
                    kind if default in ("...", "null") else self.noted(kind, f"default {default}")
                )
                parts.append(f"{each.name}?: {kind}")
        needed = any(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in tool.signature)
        given = f"args{'' if needed else '?'}: {{ {'; '.join(parts)} }}" if parts else ""
        result = self.annotation(tool, "return")
        if tool.name.isidentifier() and tool.name not in JAVASCRIPT_NAMES:
            head = f"{tool.name}({given}): Promise<{result}>"
        else:
            head = f"call_tool(name: {json.dumps(tool.name)}{', ' * bool(given)}{given}): {result}"
        return f"{self._doc(tool.doc)}declare function {head};"

    def record(self, name: str, doc: str, fields: list[tuple[str, str, bool]]) -> str:
        lines = (
            f"  {n if n.isidentifier() else json.dumps(n)}{'' if required else '?'}: {kind};\n"
            for n, kind, required in fields
        )
        return f"{self._doc(doc)}interface {name} {{\n{''.join(lines)}}}"

    def _doc(self, doc: str) -> str:
        text = doc.replace("*/", "* /")
        if "\n" not in text:
            return f"/** {text} */\n" if text else ""
        return "\n".join(["/**", *(f" * {line}".rstrip() for line in text.split("\n")), " */\n"])

    def choices(self, values: list[object]) -> str:
        return " | ".join(map(json.dumps, values))

    def list_of(self, item: str) -> str:
        return f"{item}[]" if item.isidentifier() else f"Array<{item}>"

    def noted(self, text: str, note: str) -> str:
        return f"{text} /* {note.replace('*/', '* /')} */"


def _default(parameter: inspect.Parameter, write: Any) -> str:
    """Only numbers, flags and None are shown. Text could be a path or a key of the host's."""
    value = parameter.default
    if value is None or type(value) in (bool, int, float):
        return str(write(value))
    return "..."
