// Requests to the server, and the key that lets this browser act.

import { recall, remember } from "./storage.js";

const KEY = "supervisor-key";
const PATIENCE_MS = 15000;

// Throws if the whole answer has not come in time.
export async function ask(address, options = {}) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), PATIENCE_MS);
  try {
    const response = await fetch(address, { ...options, signal: patience.signal });
    return { response, text: await response.text() };
  } finally {
    clearTimeout(timer);
  }
}

export async function post(address, body) {
  await traded;
  return ask(address, signed(body));
}

function signed(body) {
  return { method: "POST", body, headers: { "X-Supervisor-Key": recall(KEY) ?? "none" } };
}

// Another server on this host is sent our cookie too, but cannot see this port's storage. So the cookie that may
// act is traded for one that only reads, and a key that is kept here. Where storage is off, the cookie stays.
async function tradeCookie() {
  if (!("keyIsDue" in document.body.dataset) || !remember(KEY, recall(KEY) ?? "none")) return;
  const { response, text } = await ask("/key", signed());
  if (response.ok) remember(KEY, text);
}

const traded = tradeCookie().catch(() => {});
