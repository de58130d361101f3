// The HTTP API. The token is no cookie, so the browser sends it nowhere by itself.

const [TOKEN, EXPIRES] = ["slipway-token", "slipway-token-expires"];
/** In milliseconds. The longest verb is `verify`. */
const PATIENCE = 10 * 60 * 1000;

/** The controller's own word. */
export class Refusal extends Error {
  constructor({ code, message, faults = [] }) {
    super(message);
    Object.assign(this, { code, faults });
  }
}

/** There was no word from the controller, so what was asked may or may not have been done. */
export class Silence extends Error {}

async function request(path, { patience = PATIENCE, ...options } = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN)}`, "Content-Type": "application/json" };
  let response, body;
  try {
    response = await fetch(`/api/v1/${path}`, { headers, signal: AbortSignal.timeout(patience), ...options });
    body = await response.json();
  } catch (error) {
    if (!response || error.name !== "SyntaxError") throw new Silence("The controller does not answer.");
  }
  if (response.ok && body) return body;
  if (body?.error?.message) throw new Refusal(body.error);
  throw new Silence(`The controller does not answer: a proxy has answered in its place, with status ${response.status}.`);
}

export const call = (verb, body = {}) => request(verb, { method: "POST", body: JSON.stringify(body) });

export async function allNodes() {
  const nodes = [];
  let after;
  do {
    const page = await call("node-list", { after });
    nodes.push(...page.nodes);
    after = page.next;
  } while (after);
  return nodes;
}

export const statusOf = (cluster, more) => call("status", { cluster, whole: true, brief: true, ...more });

export async function signIn(code) {
  const { token, expires } = await call("session", { code });
  localStorage.setItem(TOKEN, token);
  localStorage.setItem(EXPIRES, expires);
}

export const session = (patience) => request("session", { patience });

/** For a token that the controller has refused. Nothing, if this browser had none. */
export function whySignedOut() {
  if (!localStorage.getItem(TOKEN)) return null;
  const hasExpired = Date.parse(localStorage.getItem(EXPIRES)) < Date.now();
  return hasExpired ? "Your session has expired." : "Your session has been ended: it, or your user, has been revoked.";
}

/** The token is kept if that fails, since it is still good, and Sign out can then be tried again. */
export async function signOut(id) {
  await request("api-token-revoke", { method: "POST", body: JSON.stringify({ id }), patience: 5000 });
  [TOKEN, EXPIRES].forEach((key) => localStorage.removeItem(key));
}
