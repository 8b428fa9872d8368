// Signs in, offers the probes, and sends runs to the daemon.
import { $, make } from "./dom.js";
import * as outcome from "./outcome.js";
import * as policy from "./policy.js";

const LANGUAGES = { python: "Python", javascript: "JavaScript", shell: "Shell" };
const STARTERS = {
  python: 'print("hello from", __import__("sys").platform)\n6 * 7\n',
  javascript: 'console.log("hello");\n6 * 7\n',
  shell: "uname -s\nls /\n",
};
const OWN = {
  title: "Your own code",
  about:
    "The canaries are planted for you too: CANARY_FILE, CANARY_VARIABLE, CANARY_PORT, " +
    "CANARY_UDP_PORT, CANARY_SOCKET and CANARY_PID.",
  code: STARTERS.python,
};

let offer, probes, chosen, running;

async function ask(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Error((await response.json()).error.message, { cause: response.status });
  return response;
}

async function signIn(token) {
  sessionStorage.token = token;
  try {
    offer = await (await ask("v1/policy")).json();
    probes = { ...(await (await ask("demo/probes")).json()).probes, own: OWN };
  } catch (error) {
    sessionStorage.removeItem("token");
    $("sign-in").hidden = false;
    $("sign-in-error").textContent = error.cause === 401 ? "That is not its token." : error.message;
    return;
  }
  $("probes").replaceChildren(
    ...Object.entries(probes).map(([id, { title }]) =>
      make("button", { value: id, onclick: () => choose(id) }, title),
    ),
  );
  const options = Object.entries(offer.tiers).flatMap(([tier, languages]) =>
    languages.map((language) => {
      const label = `${LANGUAGES[language]}, ${tier === "wasm" ? "in WebAssembly" : "native"}`;
      return make("option", { value: `${tier} ${language}` }, label);
    }),
  );
  $("runtime").replaceChildren(...options);
  choose(Object.keys(probes)[0]);
  $("sign-in").hidden = true;
  $("bench").hidden = false;
}

function choose(id) {
  running?.abort("left");
  if (chosen === "own") Object.assign(OWN, { code: $("code").value, runtime: $("runtime").value });
  const probe = probes[(chosen = id)];
  for (const button of $("probes").children) button.ariaPressed = button.value === id;
  $("title").textContent = probe.title;
  $("about").textContent = probe.about;
  $("code").value = probe.code;
  $("code").readOnly = $("runtime").hidden = Boolean(probe.fixed);
  $("runtime").value = probe.runtime ?? "wasm python";
  for (const option of $("runtime").options) {
    option.disabled = id !== "own" && !option.value.endsWith("python");
  }
  policy.draw(offer.policy, probe.limits);
  outcome.clear();
  outcome.announce("idle", "Ready", "Run it, and the layer that stops it lights up.");
}

async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = [];
  for (let piece; !(piece = await reader.read()).done; ) {
    const [first, ...rest] = piece.value.split("\n");
    unfinished.push(first);
    for (const next of rest) {
      yield JSON.parse(unfinished.join(""));
      unfinished = [next];
    }
  }
}

async function run() {
  const [tier, language] = $("runtime").value.split(" ");
  const request = { probe: chosen, code: $("code").value, tier, language, policy: policy.read() };
  const { signal } = (running = new AbortController());
  [$("run").disabled, $("stop").disabled] = [true, false];
  outcome.clear();
  outcome.announce("running", "Running…");
  if (matchMedia("(max-width: 760px)").matches) $("outcome").scrollIntoView();
  try {
    const response = await ask("demo/run", { method: "POST", body: JSON.stringify(request), signal });
    for await (const message of messages(response)) if (!signal.aborted) outcome.show(message);
  } catch (error) {
    if (signal.reason === "stop") outcome.announce("cancelled", "Cancelled", "The page hung up, which ends the worker.");
    else if (error.cause) outcome.announce("refused", "The daemon refused", error.message);
    else if (!signal.aborted) outcome.announce("refused", "The daemon does not answer", "Is it still running?");
  } finally {
    running = null;
    [$("run").disabled, $("stop").disabled] = [false, true];
  }
}

function onSubmit(id, action) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

async function start() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (link.size) history.replaceState(null, "", location.pathname);
  const headers = { "Fumehood-Code": link.get("code") };
  const linked = link.has("code") ? (await (await fetch("demo/sign-in", { headers })).json()).token : link.get("token");
  const token = linked ?? sessionStorage.token;
  if (token) signIn(token);
  else $("sign-in").hidden = false;
}

onSubmit("sign-in", () => signIn($("token").value.trim()));
onSubmit("experiment", () => running || run());
$("stop").onclick = () => running?.abort("stop");
$("code").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("experiment").requestSubmit();
};
$("runtime").onchange = () => {
  const untouched = Object.values(STARTERS).includes($("code").value);
  if (untouched) $("code").value = STARTERS[$("runtime").value.split(" ")[1]];
};
window.onhashchange = start;
start();
