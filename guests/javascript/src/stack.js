// Gives `error.stack` the form that it has in Node, with the user's own lines and none of ours.

import { LINE_BREAK } from "./edits.js";

const FRAME = /^(?:[^*@]*\*)?(.*)@(.*):(\d+):(\d+)$/;
const LONGEST_EXCERPT = 200;
const engineStack = Object.getOwnPropertyDescriptor(Error.prototype, "stack");
const engineCapture = Error.captureStackTrace;

// By the name that the engine knows each under.
const programs = new Map();
const located = new WeakMap();

/** Returns the comment that makes the engine's frames name this program. */
export function register(filename, edits) {
  const name = `program-${programs.size}`;
  programs.set(name, { filename, edits, source: edits.source });
  return `\n//# sourceURL=${name}`;
}

function* userFrames(text) {
  for (const row of text.split("\n")) {
    const [, callee, name, line, column] = FRAME.exec(row) ?? [];
    const program = programs.get(name);
    const place = program?.edits.trace(Number(line), Number(column));
    // The engine names a function that has no name after what surrounds it.
    if (place)
      yield { ...place, ...program, callee: /<$/.test(callee) ? "" : callee.split("/").pop() };
  }
}

function format(error, text) {
  const frames = userFrames(text).take(Math.max(0, Error.stackTraceLimit) || 0);
  const rows = frames.map(({ callee, filename, line, column }) => {
    const place = `${filename}:${line}:${column}`;
    return `    at ${callee ? `${callee} (${place})` : place}`;
  });
  return [Error.prototype.toString.call(error), ...rows].join("\n");
}

/** Notes the place that a syntax error is about, which is not the place where it was made. */
export function locate(error, place) {
  const own = `    at ${place.filename}:${place.line}:${place.column}`;
  setStack(
    error,
    error.stack.replace(/$/m, () => `\n${own}`),
  );
  located.set(error, place);
  return error;
}

/** The user's line that an error comes from, marked as Node marks it. */
export function excerptFor(error) {
  if (!Error.isError(error)) return "";
  const place = located.get(error) ?? userFrames(engineStack.get.call(error)).next().value;
  if (!place) return "";
  const { filename, source, line, column } = place;
  const text = source.split(LINE_BREAK, line)[line - 1] ?? "";
  if (text.length > LONGEST_EXCERPT) return "";
  return `${filename}:${line}\n${text}\n${text.slice(0, column - 1).replace(/[^\t]/g, " ")}^\n\n`;
}

function setStack(target, value) {
  Object.defineProperty(target, "stack", { value, writable: true, configurable: true });
}

Error.stackTraceLimit = 10;
Object.defineProperty(Error.prototype, "stack", {
  get() {
    return format(this, engineStack.get.call(this));
  },
  set(value) {
    setStack(this, value);
  },
});
Error.captureStackTrace = function captureStackTrace(target, above) {
  const holder = {};
  engineCapture(holder, above);
  setStack(target, format(target, holder.stack));
};
