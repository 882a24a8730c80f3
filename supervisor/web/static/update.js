// Brings the page up to date in place. What a person has typed, opened or is pointing at stays where it is.

import { restoreDrafts } from "./drafts.js";

const CONTROLS = "form[method=post] button, #outcome a";
const SETTLE_MS = 900;

export function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  if (!fresh.getElementById("main")) return morph(document.getElementById("bar"), fresh.getElementById("bar"));
  document.title = fresh.title;
  document.body.dataset.live = fresh.body.dataset.live;
  steadily(() => ["bar", "main"].forEach((id) => morph(document.getElementById(id), fresh.getElementById(id))));
  restoreDrafts();
}

function morph(old, fresh) {
  Idiomorph.morph(old, fresh, { callbacks: { beforeNodeMorphed, beforeAttributeUpdated } });
}

function beforeNodeMorphed(old, fresh) {
  if (fresh.dataset && "settled" in fresh.dataset) {
    // A card that has been answered keeps its size and its text. The server sends only the parts that change.
    old.dataset.settled = "";
    for (const part of [...fresh.children]) {
      const shown = document.getElementById(part.id);
      const { height } = shown.getBoundingClientRect();
      morph(shown, part);
      shown.style.minHeight = `${height}px`;
    }
    return false;
  }
  return !(old.dataset && "kept" in old.dataset);
}

function beforeAttributeUpdated(name, element) {
  return element.type === "hidden" || !["value", "checked", "open", "aria-busy"].includes(name);
}

function steadily(change) {
  const page = document.documentElement;
  const following = document.querySelector("[data-follow]") && scrollY + innerHeight >= page.scrollHeight - 40;
  const pointedAt = placesOf("main :hover");
  const controls = placesOf(CONTROLS);
  change();
  const anchor = [...pointedAt.keys()].findLast((element) => element.isConnected);
  if (following) scrollTo(0, page.scrollHeight);
  else if (anchor) scrollBy(0, anchor.getBoundingClientRect().y - pointedAt.get(anchor).y);
  // A click that was already on its way is not meant for a control that has just arrived under the pointer.
  for (const [control, place] of placesOf(CONTROLS)) {
    const was = controls.get(control);
    if (was && Math.abs(was.x - place.x) + Math.abs(was.y - place.y) < 4) continue;
    control.animate({ pointerEvents: ["none", "none"], opacity: [0.5, 1] }, SETTLE_MS);
  }
}

function placesOf(selector) {
  return new Map([...document.querySelectorAll(selector)].map((element) => [element, element.getBoundingClientRect()]));
}

// The inbox's cards that must keep their place: the open ones, and answered ones that a person still has use for.
export function cardsToKeep() {
  const pointing = document.querySelector("#questions:hover") || matchMedia("(hover: none)").matches;
  const wanted = (card) => {
    const { top, bottom } = card.getBoundingClientRect();
    const holdsWords = card.querySelector("textarea")?.value.trim() || card.querySelector(".refusal").textContent;
    return !("settled" in card.dataset) || holdsWords || (pointing && bottom > 0 && top < innerHeight);
  };
  return [...document.querySelectorAll("[data-card]")].filter(wanted).map((card) => card.dataset.card);
}
