// Draws a run as its lines arrive from the daemon, which also decides the verdict.
import { $, make, visible } from "./dom.js";
import * as output from "./output.js";

const MOST_EVENTS = 500;

let began, verdict, seconds;

export function announce(state, headline, reason = "", error = "") {
  $("verdict").dataset.state = state;
  $("headline").textContent = headline;
  $("reason").textContent = visible(reason);
  $("error").textContent = visible(error);
  $("error").hidden = !error;
}

export function clear() {
  [began, verdict, seconds] = [null, null, 0];
  output.clear();
  for (const id of ["events", "status", "displays"]) $(id).replaceChildren();
  $("host").hidden = $("displays-card").hidden = true;
  markLayers({}, true);
}

export function show(message) {
  if (message.type === "stdout" || message.type === "stderr") output.print(message.type, message.text);
  if (message.type === "step") output.printLine("note", `Step ${message.number}`);
  if (message.type === "shown") endStep(message);
  if (message.type === "event") addEvent(message.event);
  if (message.type === "verdict") verdict = message;
  if (message.type === "result") conclude(message.result);
  if (message.type === "error") announce("refused", "The run failed", message.error.message);
}

function endStep({ value, note, displays, displays_left_out: leftOut }) {
  if (value !== null) output.printLine("value", `→ ${value}`);
  if (note) output.printLine("note", note);
  for (const { image, text } of displays) {
    const picture = image && make("img", { src: image, alt: "An image from the guest" });
    $("displays").append(picture || make("pre", { tabIndex: 0 }, visible(text)));
  }
  if (leftOut) $("displays").append(make("p", { className: "note" }, `${leftOut} more are not shown.`));
  $("displays-card").hidden = !$("displays").childElementCount;
}

function addEvent(event) {
  if (event.event === "end") seconds += event.duration;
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
  if (event.event === "end") return `${event.status}, exit code ${event.exit_code}${event.recovered ? ", recovered" : ""}`;
  const subject = [event.decision, event.name ?? event.url].filter(Boolean).join(" ");
  return [subject, event.reason].filter(Boolean).join(": ");
}

function conclude({ status, walls }) {
  output.draw();
  $("status").textContent = `${status}, in ${(seconds * 1000).toFixed(1)} ms`;
  announce(verdict.state, verdict.headline, verdict.reason, verdict.error);
  markLayers(verdict, walls.includes("wasm"));
  const checks = Object.entries(verdict.seen);
  const tripped = checks.filter(([, happened]) => happened).length;
  $("host").hidden = false;
  $("host").open = tripped > 0;
  $("host-summary").textContent = `The host's own checks: ${tripped} of ${checks.length} tripped`;
  $("seen").replaceChildren(
    ...checks.map(([what, happened]) =>
      make("li", { className: happened ? "bad" : "" }, what, make("b", {}, happened ? "yes" : "no")),
    ),
  );
  $("walls").textContent = `Walls applied: ${walls.join(", ")}.`;
}

function markLayers({ layer, suspect }, inWasm) {
  for (const item of $("layers").children) {
    if (item.dataset.layer === layer) item.setAttribute("aria-current", "true");
    else item.removeAttribute("aria-current");
    item.classList.toggle("suspect", item.dataset.layer === suspect);
    item.classList.toggle("absent", item.dataset.layer === "wasm" && !inWasm);
  }
}
