// What is typed into a field with `data-draft` is kept under that name until it has been delivered.

import { recall, remember } from "./storage.js";

const restored = new WeakSet();

function nameOf(field) {
  return `draft:${field.dataset.draft}`;
}

function save(field) {
  remember(nameOf(field), field.value === field.defaultValue ? null : field.value);
}

export function restoreDrafts() {
  for (const field of document.querySelectorAll("[data-draft]")) {
    if (restored.has(field)) continue;
    restored.add(field);
    if (field.value === field.defaultValue) field.value = recall(nameOf(field)) ?? field.value;
    // A value that will be sent must be in view.
    const fold = field.closest("form details");
    if (fold && field.value !== field.defaultValue) fold.open = true;
  }
}

// Takes what was `sent` out of its fields, and leaves whatever has been typed since.
export function forgetDelivered(fields, sent) {
  for (const field of fields) {
    const delivered = sent.get(field.name) ?? "";
    if (field.value === delivered) field.value = field.defaultValue;
    else if (field.value.startsWith(delivered)) field.value = field.value.slice(delivered.length).trimStart();
    save(field);
  }
}

document.addEventListener("input", ({ target }) => target.dataset.draft && save(target));
