// Keeps the page up to date, and sends its forms without leaving it.

import { fieldsOf, forgetDelivered, restoreDrafts } from "./drafts.js";
import { ask } from "./server.js";
import { cardsToKeep, show } from "./update.js";

const POLL_MS = 1500;

// The query that says what was last done here. It goes with each update, so the server words it as things now stand.
let outcome = document.getElementById("outcome").dataset.query;
// Counts updates, so that an answer which comes late never replaces a newer one.
let updates = 0;

function addressOfUpdate() {
  const { section } = document.getElementById("bar").dataset;
  const address = new URL(document.body.dataset.live || (outcome ? location.pathname : `/bar?section=${section}`), location);
  for (const [name, value] of new URLSearchParams(outcome)) address.searchParams.set(name, value);
  for (const card of cardsToKeep()) address.searchParams.append("shown", card);
  return address;
}

async function update() {
  const mine = ++updates;
  let trouble = "";
  try {
    const { response, text } = await ask(addressOfUpdate());
    if (mine !== updates) return;
    if (response.ok) {
      show(text);
      outcome = document.getElementById("outcome").dataset.query;
    } else trouble = response.status === 401 ? "Signed out. Open the sign-in link in another tab." : text;
  } catch {
    if (mine !== updates) return;
    trouble = "The server does not answer, so this page may be out of date.";
  }
  const connection = document.getElementById("connection");
  if (connection.textContent !== trouble) connection.textContent = trouble;
}

async function poll() {
  const began = performance.now();
  if (!document.hidden) await update();
  // A slow page is asked for less often, so that watching never takes much from the runs.
  setTimeout(poll, Math.min(15000, Math.max(POLL_MS, 5 * (performance.now() - began))));
}

// Returns the refusal, if there is one.
async function send(form, button) {
  const sent = new URLSearchParams(new FormData(form));
  const drafts = button.classList.contains("primary") ? fieldsOf(form) : [];
  const { response, text } = await ask(button.getAttribute("formaction") ?? form.action, { method: "POST", body: sent });
  if (!response.redirected) return text.trim();
  forgetDelivered(drafts, sent);
  const next = new URL(response.url);
  if (next.pathname !== new URL(document.body.dataset.live || location, location).pathname) {
    location.assign(next);
    await new Promise(() => {}); // the form stays busy until the next page is there
  }
  outcome = next.search;
  await update();
  document.getElementById("outcome").focus({ preventScroll: true });
  return "";
}

function isConfirmed(form, button) {
  const { confirm: always, confirmEmpty } = button.dataset;
  const question = always ?? (form.elements.message?.value.trim() ? undefined : confirmEmpty);
  return !question || confirm(question);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const button = event.submitter ?? form.querySelector("button.primary");
  if (!button || form.ariaBusy || !isConfirmed(form, button)) return;
  const refusal = form.querySelector(".refusal");
  form.ariaBusy = "true";
  refusal.textContent = "";
  refusal.textContent = await send(form, button).catch(
    () => "The server did not answer, so this may not have been done. What you typed is kept.",
  );
  form.ariaBusy = null;
  if (refusal.textContent) refusal.scrollIntoView({ block: "nearest" });
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

document.addEventListener("click", (event) => {
  if (!event.target.matches("#outcome .dismiss")) return;
  event.preventDefault();
  const notice = document.getElementById("outcome");
  notice.replaceChildren();
  notice.dataset.query = outcome = "";
  updates += 1;
});

document.addEventListener("visibilitychange", () => document.hidden || update());

restoreDrafts();
const graph = document.querySelector(".graph");
const atWork = graph?.querySelector(".node:is(.task-running, .task-parked, .task-todo)");
if (atWork) graph.scrollBy(atWork.getBoundingClientRect().right + 24 - graph.getBoundingClientRect().right, 0);
if (document.querySelector("[data-follow]")) scrollTo(0, document.documentElement.scrollHeight);
setTimeout(poll, POLL_MS);
