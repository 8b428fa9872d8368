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

export function draw(offer, probe) {
  drawLimits(offer, probe.policy);
  drawGrants(offer.policy, []);
  $("recover").checked = Boolean(probe.policy.recover);
  $("recover").parentElement.hidden = Boolean(probe.fixed);
}

// Under a new ceiling. What the visitor has narrowed stays so.
export function redraw(offer) {
  const lowered = [...$("limits").querySelectorAll("input")].filter((input) => +input.value < +input.max);
  drawLimits(offer, Object.fromEntries(lowered.map(({ name, value }) => [name, value * LIMITS[name][2]])));
  drawGrants(offer.policy, [...$("grants").querySelectorAll("input:not(:checked)")]);
}

function drawLimits({ policy: ceiling, least }, suggested) {
  const short = (amount) => +amount.toPrecision(5);
  $("limits").replaceChildren(
    ...Object.entries(LIMITS).map(([name, [label, unit, size]]) => {
      const [min, max] = [least[name] / size, ceiling[name] / size];
      const value = Math.min((suggested[name] ?? Infinity) / size, max);
      const input = make("input", { type: "number", name, min, max, step: "any", value, required: true });
      const range = min < 1 ? `up to ${short(max)}` : `${short(min)} to ${short(max)}`;
      return make("label", {}, `${label} (${unit})`, input, make("small", {}, range));
    }),
  );
}

function drawGrants(ceiling, withdrawn) {
  const boxes = Object.entries(GRANTS).flatMap(([name, describe]) =>
    (ceiling[name] ?? []).map(describe).map(([value, label]) => {
      const checked = !withdrawn.some((box) => box.name === name && box.value === value);
      return make("label", {}, make("input", { type: "checkbox", name, value, checked }), ` ${label}`);
    }),
  );
  const closed = !ceiling.mounts.length && !ceiling.allow_hosts.length;
  const workspace = ceiling.workspace && `Every run can write to ${ceiling.review ? "a copy of " : ""}${ceiling.workspace}.`;
  const note = workspace || (closed ? "The operator grants no folder or host." : "");
  $("grants").replaceChildren(...boxes, make("span", { className: "note" }, note));
}

export function read() {
  const form = new FormData($("experiment"));
  const policy = { recover: $("recover").checked };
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
