// The controls that narrow the policy. The daemon holds the ceiling; these only show it.
import { $, make } from "./dom.js";

// By key: the label, the unit, and its size in seconds or bytes.
const LIMITS = {
  timeout: ["Time", "s", 1],
  memory: ["Memory", "MiB", 2 ** 20],
  disk: ["Disk", "MiB", 2 ** 20],
  output: ["Output", "KiB", 2 ** 10],
};
const GRANTS = {
  mounts: (mount) => [mount.guest, `folder ${mount.guest}${mount.writable ? " (writable)" : ""}`],
  allow_hosts: (rule) => [rule.host, `host ${rule.host}`],
  tools: (name) => [name, `tool ${name}`],
};

export function draw(ceiling, suggested = {}) {
  $("limits").replaceChildren(
    ...Object.entries(LIMITS).map(([name, [label, unit, size]]) => {
      const max = ceiling[name] / size;
      const value = Math.min((suggested[name] ?? Infinity) / size, max);
      const input = make("input", { type: "number", name, min: 0, max, step: "any", value, required: true });
      return make("label", {}, `${label} (${unit})`, input, make("small", {}, `up to ${+max.toFixed(3)}`));
    }),
  );
  // Where the operator names no tools, the demo brings one of its own.
  const granted = { ...ceiling, tools: ceiling.tools ?? ["add"] };
  const boxes = Object.entries(GRANTS).flatMap(([name, describe]) =>
    granted[name].map(describe).map(([value, label]) =>
      make("label", {}, make("input", { type: "checkbox", name, value, checked: true }), ` ${label}`),
    ),
  );
  const closed = !ceiling.mounts.length && !ceiling.allow_hosts.length;
  const note = closed ? [make("span", { className: "note" }, "The operator grants no folder or host.")] : [];
  $("grants").replaceChildren(...boxes, ...note);
}

export function read() {
  const form = new FormData($("experiment"));
  const policy = {};
  for (const [name, [, , size]] of Object.entries(LIMITS)) {
    const amount = form.get(name) * size;
    policy[name] = name === "timeout" ? amount : Math.round(amount);
  }
  for (const name of Object.keys(GRANTS)) {
    const withdrawn = $("grants").querySelector(`[name=${name}]:not(:checked)`);
    if (withdrawn) policy[name] = form.getAll(name);
  }
  return policy;
}
