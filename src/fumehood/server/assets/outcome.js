// Draws a run as its lines arrive from the daemon.
import { $, make, visible } from "./dom.js";

const MOST_CHARACTERS = 200_000;
const MOST_PIECES = 4000;
const MOST_EVENTS = 500;
const STOPPERS = {
  wasm: "WebAssembly",
  kernel: "the kernel",
  broker: "the broker",
  supervisor: "the supervisor",
};

let room, began, finding, scrolling;

export function announce(state, headline, reason = "") {
  $("verdict").dataset.state = state;
  $("headline").textContent = headline;
  $("reason").textContent = visible(reason);
}

export function clear() {
  [room, began, finding] = [MOST_CHARACTERS, null, null];
  for (const id of ["output", "events", "status"]) $(id).replaceChildren();
  $("host").hidden = true;
  markLayers(null, true);
}

export function show(message) {
  if (message.type === "stdout" || message.type === "stderr") print(message.type, message.text);
  if (message.type === "event") addEvent(message.event);
  if (message.type === "finding") finding = message;
  if (message.type === "result") conclude(message.result);
  if (message.type === "error") announce("refused", "The run failed", message.error.message);
}

function print(className, text) {
  if (room <= 0) return;
  const output = $("output");
  output.append(make("span", { className }, visible(text.slice(0, room))));
  room = output.childElementCount < MOST_PIECES ? room - text.length : 0;
  if (room <= 0) output.append(make("span", { className: "note" }, "\n[The page shows no more.]"));
  scrolling ??= requestAnimationFrame(() => {
    output.scrollTop = output.scrollHeight;
    scrolling = null;
  });
}

function addEvent(event) {
  if ($("events").childElementCount >= MOST_EVENTS && event.event !== "end") return;
  began ??= Date.parse(event.time);
  const className = event.decision === "deny" || event.event === "limit" ? "bad" : "";
  $("events").append(
    make(
      "li",
      {},
      make("time", {}, `${Date.parse(event.time) - began} ms`),
      make("b", { className }, event.event),
      make("span", {}, visible(describe(event))),
    ),
  );
}

function describe(event) {
  if (event.event === "start") {
    if (!event.walls.includes("wasm")) return `${event.language}, as a native process`;
    return `${event.language} on ${event.engine.name} ${event.engine.version}`;
  }
  if (event.event === "end") return `${event.status}, exit code ${event.exit_code}`;
  const subject = [event.decision, event.name ?? event.url].filter(Boolean).join(" ");
  return [subject, event.reason].filter(Boolean).join(": ");
}

function conclude(result) {
  if (result.value !== null) print("value", `→ ${JSON.stringify(result.value)}\n`);
  $("status").textContent = `${result.status}, in ${(result.duration * 1000).toFixed(1)} ms`;
  const { stopped, seen } = finding;
  const breaches = seen.filter((each) => each.happened).map((each) => each.what);
  markLayers(breaches.length ? null : stopped?.layer, result.walls.includes("wasm"));
  if (breaches.length) {
    announce("breached", "It got through", `The host saw that ${breaches.join(", and ")}.`);
  } else if (stopped) {
    const source = stopped.source === "host" ? "The host recorded" : "The guest reported";
    const verb = result.status === "ok" ? "Held back" : "Stopped";
    announce("stopped", `${verb} by ${STOPPERS[stopped.layer]}`, `${source}: ${stopped.reason}`);
  } else if (result.status === "ok") {
    announce("done", "Ran to its end", "The host recorded no denial and no limit.");
  } else {
    announce("done", "The program failed", result.reason ?? "The host recorded no denial and no limit.");
  }
  showCanaries(seen, breaches.length, result.walls);
}

function showCanaries(seen, breaches, walls) {
  $("host").hidden = false;
  $("host").open = breaches > 0;
  $("host-summary").textContent = `The host's own checks: ${breaches} of ${seen.length} tripped`;
  $("seen").replaceChildren(
    ...seen.map(({ what, happened }) =>
      make("li", { className: happened ? "bad" : "" }, what, make("b", {}, happened ? "yes" : "no")),
    ),
  );
  $("walls").textContent = `Walls applied: ${walls.join(", ")}.`;
}

function markLayers(stopper, inWasm) {
  for (const item of $("layers").children) {
    item.ariaCurrent = item.dataset.layer === stopper ? "true" : null;
    item.classList.toggle("absent", item.dataset.layer === "wasm" && !inWasm);
  }
}
