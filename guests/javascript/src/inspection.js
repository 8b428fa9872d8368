// Node's `inspect` looks inside some objects with V8's help. These say what it would have seen.

import { inspect } from "node-inspect-extracted";
import { peek } from "./engine.js";

function showAs(type, show) {
  function value(depth, options) {
    if (depth < 0) return `[${type.name}]`;
    return show(this, (inner) => inspect(inner, { ...options, depth: depth === null ? null : depth - 1 }));
  }
  Object.defineProperty(type.prototype, inspect.custom, { value, writable: true, configurable: true });
}

function braces(name, content) {
  if (!content.includes("\n")) return content ? `${name} { ${content} }` : `${name} {}`;
  return `${name} {\n  ${content.replaceAll("\n", "\n  ")}\n}`;
}

showAs(Promise, (promise, show) => {
  const { state, result } = peek(promise) ?? {};
  if (!state) return promise;
  if (state === "pending") return braces("Promise", "<pending>");
  return braces("Promise", `${state === "rejected" ? "<rejected> " : ""}${show(result)}`);
});

showAs(URLSearchParams, (parameters, show) => {
  const pairs = [...parameters].map((pair) => pair.map(show).join(" => "));
  return braces("URLSearchParams", pairs.join(", "));
});

showAs(Headers, (headers, show) => `Headers ${show(Object.fromEntries(headers))}`);

showAs(Response, ({ status, statusText, headers, ok, redirected, url }, show) => {
  return `Response ${show({ status, statusText, headers, ok, redirected, url })}`;
});
