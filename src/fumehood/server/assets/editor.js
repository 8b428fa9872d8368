// The choice of probe and language, and the code. What is typed is kept in this browser.
import { $, make } from "./dom.js";

const LANGUAGES = { python: "Python", javascript: "JavaScript", typescript: "TypeScript", shell: "Shell" };
const OWN = {
  title: "Your own code",
  about:
    "The canaries are planted for you too: CANARY_FILE, CANARY_VARIABLE, CANARY_PORT, " +
    "CANARY_UDP_PORT, CANARY_SOCKET, CANARY_PID and CANARY_TOOL.",
  policy: {},
  code: {
    python: 'print("hello from", __import__("sys").platform)\n6 * 7\n',
    javascript: 'console.log("hello");\n6 * 7\n',
    shell: "uname -s\nls /\n",
  },
};

let probes, tiers, chosen, runtime;
const drafts = new Map();

// Storage may be full or forbidden. Then a draft lasts until the page is left.
function keep(key, text) {
  drafts.set(key, text);
  try {
    if (text === null) localStorage.removeItem(key);
    else localStorage.setItem(key, text);
  } catch {}
}

function kept(key) {
  try {
    return drafts.has(key) ? drafts.get(key) : localStorage.getItem(key);
  } catch {
    return null;
  }
}

const language = () => runtime.split(" ")[1];
// One's own code stays in the editor whichever language is picked for it.
const draftKey = () => (chosen === "own" ? "code own" : `code ${chosen} ${language()}`);
const original = (name) => probes[chosen].code[name === "typescript" ? "javascript" : name];

export const probe = () => probes[chosen];

export function read() {
  return { probe: chosen, code: $("code").value, tier: runtime.split(" ")[0], language: language() };
}

// `onChoice` is called when the visitor picks another probe.
export function offer(offered, onChoice) {
  [probes, tiers] = [{ ...offered.probes, own: OWN }, offered.tiers];
  const pick = (id) => {
    keep("probe", (chosen = id));
    draw();
    onChoice();
  };
  $("probes").replaceChildren(
    ...Object.entries(probes).map(([id, { title }]) => make("button", { value: id, onclick: () => pick(id) }, title)),
  );
  chosen = [chosen, kept("probe"), ...Object.keys(probes)].find((id) => Object.hasOwn(probes, id));
  draw();
  $("probes").scrollLeft = $("probes").querySelector("[aria-pressed=true]").offsetLeft - 60;
}

function draw() {
  for (const button of $("probes").children) button.setAttribute("aria-pressed", button.value === chosen);
  const { title, about, fixed } = probe();
  $("title").textContent = title;
  $("about").textContent = about;
  const options = Object.entries(tiers).flatMap(([tier, languages]) =>
    languages.map((name) => {
      const disabled = !original(name);
      const where = disabled ? ": not for this probe" : tier === "wasm" ? ", in WebAssembly" : ", native";
      return make("option", { value: `${tier} ${name}`, disabled }, LANGUAGES[name] + where);
    }),
  );
  $("runtime").replaceChildren(...options);
  const wanted = options.find((each) => !fixed && !each.disabled && each.value === kept("runtime"));
  $("runtime").value = runtime = wanted?.value ?? "wasm python";
  $("code").readOnly = $("runtime").hidden = Boolean(fixed);
  $("code").value = kept(draftKey()) ?? original(language());
  markEdited();
}

function markEdited() {
  $("edited").hidden = chosen === "own" || $("code").value === original(language());
}

$("code").oninput = () => {
  keep(draftKey(), $("code").value === original(language()) ? null : $("code").value);
  markEdited();
};
$("reset").onclick = () => {
  keep(draftKey(), null);
  draw();
  $("code").focus();
};
$("runtime").onchange = () => {
  keep("runtime", $("runtime").value);
  draw();
};
