// Node's `inspect` looks inside some objects with V8's help. These say what it would have seen.

import { inspect } from "node-inspect-extracted";
import { peek } from "./engine.js";

function showAs(type, show) {
  function value(depth, options) {
    if (this === type.prototype) return this;
    if (depth < 0) return `[${type.name}]`;
    return show(this, (inner) => inspect(inner, { ...options, depth }));
  }
  Object.defineProperty(type.prototype, inspect.custom, {
    value,
    writable: true,
    configurable: true,
  });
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

showAs(URL, (url, show) => {
  const parts = "href origin protocol username password host hostname port pathname search";
  const names = [...parts.split(" "), "searchParams", "hash"];
  return `URL ${show(Object.fromEntries(names.map((name) => [name, url[name]])))}`;
});

for (const type of [Map, Set]) {
  const prototype = Object.getPrototypeOf(new type().keys());
  showAs({ name: `${type.name} Iterator`, prototype }, (iterator, show) => {
    // Looking uses the iterator up, so from now on it gives out what we saw.
    const items = [...iterator];
    const replay = items.values();
    Object.defineProperty(iterator, "next", { value: () => replay.next(), configurable: true });
    const arePairs =
      items.length && items.every((each) => Array.isArray(each) && each.length === 2);
    const inner = items.length ? show(items).slice(1, -1) : "  ";
    return `[${type.name} ${arePairs ? "Entries" : "Iterator"}] {${inner}}`;
  });
}

showAs(Headers, (headers, show) => `Headers ${show(Object.fromEntries(headers))}`);

showAs(Response, ({ status, statusText, headers, ok, redirected, url }, show) => {
  return `Response ${show({ status, statusText, headers, ok, redirected, url })}`;
});
