// What a run prints. Of a flood it keeps both ends, since an error is at the last.
import { $, make, visible } from "./dom.js";

// For each end. A piece costs something too, so that their number is bounded.
const ROOM = 120_000;
const COST_OF_A_PIECE = 60;

let head, tail, room, tailSize, leftOut, frame;

export function clear() {
  [head, tail, room, tailSize, leftOut] = [[], [], ROOM, 0, 0];
  $("output").replaceChildren();
}

export function print(className, text) {
  if (room > 0) {
    const fits = text.slice(0, room);
    room -= add(head, className, fits);
    text = text.slice(fits.length);
  }
  if (text) tailSize += add(tail, className, text);
  while (tailSize > ROOM) {
    const dropped = Math.min(tail[0].text.length, tailSize - ROOM);
    tail[0].text = tail[0].text.slice(dropped);
    leftOut += dropped;
    tailSize -= dropped;
    if (tail[0].text) break;
    tail.shift();
    tailSize -= COST_OF_A_PIECE;
  }
  frame ??= setTimeout(draw, 50);
}

// On a line of its own.
export function printLine(className, text) {
  const last = tail.at(-1) ?? head.at(-1);
  print(className, `${last && !last.text.endsWith("\n") ? "\n" : ""}${text}\n`);
}

// Returns the cost. Pieces of one kind are joined, so a CRLF that came in two is one again.
function add(pieces, className, text) {
  if (pieces.at(-1)?.className === className) {
    pieces.at(-1).text += text;
    return text.length;
  }
  pieces.push({ className, text });
  return text.length + COST_OF_A_PIECE;
}

export function draw() {
  clearTimeout(frame);
  frame = null;
  const gap = leftOut ? [{ className: "note", text: `\n[${leftOut} characters left out]\n` }] : [];
  const pieces = [...head, ...gap, ...tail];
  $("output").replaceChildren(...pieces.map(({ className, text }) => make("span", { className }, visible(text))));
  $("output").scrollTop = $("output").scrollHeight;
}
