// The HTTP API. The token is no cookie, so the browser sends it nowhere by itself.

const KEY = "slipway-token";

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(KEY)}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/v1/${path}`, { headers, ...options }).catch(() => {
    throw new Error("The controller does not answer. This page is as it last was.");
  });
  const body = await response.json();
  if (!response.ok) throw new Refusal(body.error);
  return body;
}

export const call = (verb, body = {}) => request(verb, { method: "POST", body: JSON.stringify(body) });

/** With the `nodes` of every page. */
export async function callAll(verb, body = {}) {
  const all = await call(verb, body);
  while (all.next) {
    const more = await call(verb, { ...body, after: all.next });
    all.nodes = all.nodes.concat(more.nodes);
    all.next = more.next;
  }
  return all;
}

export async function signIn(code) {
  localStorage.setItem(KEY, (await call("session", { code })).token);
}

export const session = () => request("session");

export async function signOut(id) {
  await call("api-token-revoke", { id });
  localStorage.removeItem(KEY);
}
