// Talks to the daemon, and holds the token for as long as this tab is open.

// A restarted daemon opens a new tab, which passes its token to the tabs that were signed in before.
const otherTabs = new BroadcastChannel("token");

export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const useToken = (token) => sessionStorage.setItem("token", token);

export function onNewToken(action) {
  otherTabs.onmessage = ({ data }) => action(data);
}

// The error of a refusal has the status as its `cause`. One without means that nobody answered.
async function request(path, options) {
  const response = await fetch(path, options);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.error?.message ?? `status ${response.status}`, { cause: response.status });
}

export function ask(path, options = {}) {
  // A header cannot hold every character, and a token that does is wrong in any case.
  const token = (sessionStorage.getItem("token") ?? "").replace(/[^ -~]/g, "?");
  return request(path, { ...options, headers: { Authorization: `Bearer ${token}` } });
}

// Takes a sign-in link out of the address bar, and trades its code for the token.
export async function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (!link.has("code") && !link.has("token")) return;
  history.replaceState(null, "", location.pathname);
  if (link.has("token")) return useToken(link.get("token"));
  const response = await request("demo/sign-in", { headers: { "Fumehood-Code": link.get("code") } });
  const { token } = await response.json();
  useToken(token);
  otherTabs.postMessage(token);
}

export async function* messages(response) {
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
