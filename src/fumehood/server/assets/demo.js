// Signs in, keeps up with what the daemon offers, and sends it runs.
import * as daemon from "./daemon.js";
import { $ } from "./dom.js";
import * as editor from "./editor.js";
import * as outcome from "./outcome.js";
import * as policy from "./policy.js";

let offer, running;

function askForToken(problem) {
  $("sign-in").hidden = false;
  $("sign-in-error").textContent = problem;
  $("token").focus();
}

function notePolicy(note, stale) {
  $("policy-note").hidden = !note;
  $("policy-note").textContent = note;
  $("bench").classList.toggle("stale", stale);
}

// The daemon may have been restarted at any time, with another token or policy.
async function refresh() {
  let latest;
  try {
    latest = await (await daemon.ask("demo/offer")).json();
  } catch (error) {
    const refused = offer ? "The daemon no longer takes this token. Your code is kept." : "That is not its token.";
    if (error.cause === 401) askForToken(refused);
    else if (!offer) askForToken(error.cause ? error.message : "The daemon does not answer.");
    notePolicy("This is the policy as it last was. The daemon has not confirmed it.", true);
    return error;
  }
  $("sign-in").hidden = true;
  $("bench").hidden = false;
  if ($("bench").classList.contains("stale")) notePolicy("", false);
  if (JSON.stringify(latest) !== JSON.stringify(offer)) adopt(latest);
}

function adopt(latest) {
  const first = !offer;
  offer = latest;
  $("user").textContent = offer.user ? `Signed in as ${offer.user}` : "";
  editor.offer(offer, begin);
  if (first) return begin();
  policy.redraw(offer);
  if (!running) ready();
  notePolicy("The daemon's policy has changed. This is the new one.", false);
}

function begin() {
  running?.abort("left");
  policy.draw(offer, editor.probe());
  if (!$("bench").classList.contains("stale")) notePolicy("", false);
  ready();
}

function ready() {
  outcome.clear();
  outcome.announce("idle", "Ready", "Run it, and the layer that stops it lights up.");
}

function setRunning(controller) {
  running = controller;
  // Not `disabled`, which would take the focus from the button that was just pressed.
  $("run").setAttribute("aria-disabled", Boolean(running));
  $("stop").setAttribute("aria-disabled", !running);
}

async function run() {
  setRunning(new AbortController());
  const { signal } = running;
  outcome.clear();
  outcome.announce("running", "Running…");
  if (matchMedia("(max-width: 760px)").matches) $("outcome").scrollIntoView();
  try {
    const shown = editor.read();
    const problem = await refresh();
    if (problem) throw problem;
    if (editor.read().tier !== shown.tier) throw new Error("It no longer offers that tier.", { cause: 403 });
    const body = JSON.stringify({ ...editor.read(), policy: policy.read() });
    const response = await daemon.ask("demo/run", { method: "POST", body, signal });
    for await (const message of daemon.messages(response)) if (!signal.aborted) outcome.show(message);
    if ($("verdict").dataset.state === "running") throw new Error("The answer was cut short.");
  } catch (error) {
    if (signal.reason === "stop") outcome.announce("cancelled", "Cancelled", "The page hung up, which ends the worker.");
    else if (error.cause === 401) outcome.announce("refused", "Not signed in", "Give the daemon's new token above.");
    else if (error.cause) outcome.announce("refused", "The daemon refused", error.message);
    else if (!signal.aborted) outcome.announce("refused", "The daemon does not answer", "Is it still running?");
  } finally {
    setRunning(null);
  }
}

async function signIn(token) {
  daemon.useToken(token);
  $("token").value = "";
  const problem = await refresh();
  if (problem?.cause === 401) askForToken("That is not its token.");
  if (!problem) ready();
}

async function start() {
  try {
    await daemon.followLink();
  } catch (error) {
    if (!daemon.hasToken() || (await refresh())) askForToken(`Not signed in: ${error.message}.`);
    return;
  }
  if (!daemon.hasToken()) return askForToken("");
  if ((await refresh())?.cause === 401) askForToken("The daemon no longer takes this tab's token.");
}

function onSubmit(id, action) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

onSubmit("sign-in", () => signIn($("token").value.trim()));
onSubmit("experiment", () => running || run());
$("stop").onclick = () => running?.abort("stop");
$("code").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("experiment").requestSubmit();
};
daemon.onNewToken(async (token) => {
  if (!daemon.hasToken() || (await refresh())?.cause === 401) signIn(token);
});
window.onfocus = () => offer && refresh();
window.onhashchange = start;
start();
