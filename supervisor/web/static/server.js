// Requests to the server, and the key that lets this browser in.

import { recall, remember } from "./storage.js";

const KEY = "supervisor-key";
const PATIENCE_MS = 15000;

// The page that a sign-in link opens brings the key.
const given = document.body.dataset.key;
if (given) remember(KEY, given);
const here = new URL(location);
if (here.searchParams.has("token")) {
  here.searchParams.delete("token");
  history.replaceState(null, "", here);
}

// Throws if the whole answer has not come in time.
export async function ask(address, options = {}) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), PATIENCE_MS);
  const headers = { "X-Supervisor-Key": recall(KEY) ?? given ?? "none" };
  try {
    const response = await fetch(address, { ...options, headers, signal: patience.signal });
    return { response, text: await response.text() };
  } finally {
    clearTimeout(timer);
  }
}
