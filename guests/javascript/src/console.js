import { formatWithOptions, inspect } from "node-inspect-extracted";
import { write } from "./stdio.js";
import { drawTable } from "./table.js";

const format = (values) => formatWithOptions({}, ...values);
const counts = new Map();
const stopwatches = new Map();
let indent = "";

function print(descriptor, values) {
  const text = values.length === 1 && typeof values[0] === "string" ? values[0] : format(values);
  write(descriptor, `${indent ? indent + text.replaceAll("\n", `\n${indent}`) : text}\n`);
}

const log = (...values) => print(1, values);
const error = (...values) => print(2, values);

function group(...label) {
  if (label.length) log(...label);
  indent += "  ";
}

function timeLog(label = "default", ...values) {
  if (!stopwatches.has(label)) return error(`Warning: No such label '${label}'`);
  const elapsed = performance.now() - stopwatches.get(label);
  const text = elapsed < 1000 ? `${+elapsed.toFixed(3)}ms` : `${(elapsed / 1000).toFixed(3)}s`;
  log("%s: %s", label, text, ...values);
}

export const console = {
  log,
  info: log,
  debug: log,
  error,
  warn: error,
  dir: (value, options) => log(inspect(value, { customInspect: false, ...options })),
  table(data, columns) {
    log(typeof data === "object" && data !== null ? drawTable(data, columns) : data);
  },
  assert(condition, ...values) {
    if (condition) return;
    error(values.length ? `Assertion failed: ${values.shift()}` : "Assertion failed", ...values);
  },
  trace(...values) {
    const trace = { name: "Trace", message: format(values) };
    Error.captureStackTrace(trace);
    error(trace.stack);
  },
  count(label = "default") {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log(`${label}: ${counts.get(label)}`);
  },
  countReset: (label = "default") => void counts.delete(label),
  group,
  groupCollapsed: group,
  groupEnd: () => void (indent = indent.slice(2)),
  time: (label = "default") => void stopwatches.set(label, performance.now()),
  timeLog,
  timeEnd(label = "default") {
    timeLog(label);
    stopwatches.delete(label);
  },
  clear() {},
};
