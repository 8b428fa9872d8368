// `\p{...}` in regular expressions. The engine has no Unicode tables, so each becomes its ranges.

import RANGES from "unicode-ranges";

const PIECE = /\\([pP])\{([\w=]+)\}|\\[^]|[[\]]/g;
const LAST_CODE_POINT = 0x10ffff;

const escape = (point) => `\\u{${point.toString(16)}}`;

/** `edges` are the code points at which the property begins and stops to hold, in turn. */
function rangesOf(name, negated) {
  const known = name.replace(/^(General_Category|gc)=/, "").replace(/^sc=/, "Script=");
  if (!Object.hasOwn(RANGES, known)) return undefined;
  const edges = RANGES[known].split(" ").map((each) => parseInt(each, 36));
  if (negated) edges.unshift(0);
  edges.push(LAST_CODE_POINT + 1);
  let text = "";
  for (let at = 0; at + 1 < edges.length; at += 2) {
    if (edges[at] < edges[at + 1]) text += `${escape(edges[at])}-${escape(edges[at + 1] - 1)}`;
  }
  return text;
}

export const usesProperties = (pattern, flags) => /[uv]/.test(flags) && /\\p\{/i.test(pattern);

/** A property that we do not know stays, for the engine to refuse. */
export function expandProperties(pattern, flags) {
  let depth = 0;
  return pattern.replace(PIECE, (piece, letter, name) => {
    if (piece === "[") depth = flags.includes("v") ? depth + 1 : 1;
    if (piece === "]") depth = Math.max(depth - 1, 0);
    const ranges = name && rangesOf(name, letter === "P");
    if (ranges === undefined) return piece;
    return depth && !flags.includes("v") ? ranges : `[${ranges}]`;
  });
}

function expanded([pattern, flags]) {
  const applies = typeof pattern === "string" && usesProperties(pattern, flags ?? "");
  return [applies ? expandProperties(pattern, flags) : pattern, flags];
}

// RegExp.prototype.constructor stays the engine's own, or its fast paths would be lost.
globalThis.RegExp = new Proxy(RegExp, {
  apply: (target, _, parameters) => target(...expanded(parameters)),
  construct: (target, parameters, type) => Reflect.construct(target, expanded(parameters), type),
});
