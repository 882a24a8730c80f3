// Keeps the page up to date, and sends its forms without leaving it. Without this script, the pages still work.

import { morph } from "./morph.js";

const KEY = "supervisor-key";
const POLL_MS = 1500;

// Counts actions, so that a page which was asked for before one is not shown after it.
let actions = 0;
const sending = new WeakSet();

// Another server on this host is sent our cookie too, but cannot see this port's storage. So the cookie that may
// act is traded for one that only reads, and a key that is kept here.
async function tradeCookie() {
  if (!("keyIsDue" in document.body.dataset)) return;
  localStorage.setItem(KEY, storedKey()); // throws where storage is off, and the cookie then stays as it is
  const response = await fetch("/key", { method: "POST", headers: { "X-Supervisor-Key": storedKey() } });
  if (response.ok) localStorage.setItem(KEY, await response.text());
}

function storedKey() {
  try {
    return localStorage.getItem(KEY) ?? "none";
  } catch {
    return "none";
  }
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const outcome = [...fresh.getElementById("outcome").children];
  document.title = fresh.title;
  morph(document.body, fresh.body);
  return outcome;
}

async function refresh() {
  const before = actions;
  let trouble = "";
  try {
    const response = await fetch(document.body.dataset.live);
    const text = await response.text();
    if (response.status === 401) trouble = "Signed out. Open the sign-in link in another tab.";
    else if (!response.ok) trouble = text;
    else if (before === actions) show(text);
  } catch {
    trouble = "The server does not answer, so this page may be out of date.";
  }
  const connection = document.getElementById("connection");
  if (connection.textContent !== trouble) connection.textContent = trouble;
}

async function poll() {
  const began = performance.now();
  if (document.body.dataset.live && !document.hidden) await refresh();
  // A slow page is asked for less often, so that watching never takes much from the runs.
  setTimeout(poll, Math.min(15000, Math.max(POLL_MS, 5 * (performance.now() - began))));
}

async function send(form, address) {
  await traded;
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(address, { method: "POST", body, headers: { "X-Supervisor-Key": storedKey() } });
  const text = await response.text();
  if (!response.ok) return text;
  actions += 1;
  if (/\/(resume|tell)$/.test(address)) form.reset(); // what was typed has been delivered
  const outcome = document.getElementById("outcome");
  outcome.replaceChildren(...show(text));
  outcome.focus();
  return "";
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending.has(form) || (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm))) return;
  sending.add(form);
  const address = submitter?.getAttribute("formaction") ?? form.action;
  const refusal = await send(form, address).catch(() => "The server does not answer. Try again.");
  form.querySelector(".refusal").textContent = refusal.trim();
  sending.delete(form);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

const traded = tradeCookie().catch(() => {});
setTimeout(poll, POLL_MS);
