import { isOutOfMemory } from "./engine.js";
import { ask, encode, limits } from "./wire.js";

/** A tool failed. */
export class ToolError extends Error {}
ToolError.prototype.name = "ToolError";

/** The policy refused a call. The message names the rule. */
export class ToolDenied extends ToolError {
  code = "EACCES";
}
ToolDenied.prototype.name = "ToolDenied";

/** Calls one of the host's tools, and returns its result. Awaiting that does no harm. */
export function call_tool(name, parameters = {}) {
  if (Object.prototype.toString.call(parameters) !== "[object Object]") {
    throw new TypeError('a tool takes its arguments by name: call_tool("add", { a: 1, b: 2 })');
  }
  const content = isOversized(parameters) ? { oversized: true } : { arguments: parameters };
  const answer = ask({ op: "tool", name: String(name).slice(0, 200), ...content });
  if ("error" in answer) throw new (answer.denied ? ToolDenied : ToolError)(answer.error);
  return answer.value;
}

function isOversized(parameters) {
  try {
    return encode(parameters).length > limits.tool_size;
  } catch (error) {
    if (isOutOfMemory(error)) return true;
    throw error;
  }
}
