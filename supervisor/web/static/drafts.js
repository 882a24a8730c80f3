// All that a person types or chooses in a form is kept, until it has been delivered.
// It is kept under the field's name and the nearest `data-draft`, which is the form's unless the field has its own.

import { recall, remember } from "./storage.js";

const FIELDS = "[data-draft] :is(input:not([type=hidden]), textarea), textarea[data-draft]";
const restored = new WeakMap();

const isChoice = (field) => ["checkbox", "radio"].includes(field.type);
const isChanged = (field) => (isChoice(field) ? field.checked !== field.defaultChecked : field.value !== field.defaultValue);

function nameOf(field) {
  return `draft:${field.closest("[data-draft]").dataset.draft}:${field.name}`;
}

function save(field) {
  const value = isChoice(field) && !field.checked ? "" : field.value;
  remember(nameOf(field), isChanged(field) ? value : null);
}

export function restoreDrafts() {
  for (const field of document.querySelectorAll(FIELDS)) {
    const name = nameOf(field);
    if (restored.get(field) === name) continue;
    restored.set(field, name);
    const draft = recall(name);
    if (draft !== null && isChoice(field)) field.checked = field.value === draft;
    else if (draft !== null && !isChanged(field)) field.value = draft;
    // A value that will be sent must be in view.
    const fold = field.closest("form details");
    if (fold && isChanged(field)) fold.open = true;
  }
}

export function fieldsOf(form) {
  return [...form.querySelectorAll(FIELDS)].map((field) => [field, nameOf(field)]);
}

// Takes what was `sent` out of its fields, and leaves whatever has been typed since.
export function forgetDelivered(fields, sent) {
  for (const [field, name] of fields) {
    const delivered = sent.get(field.name) ?? "";
    remember(name, null);
    if (isChoice(field)) field.checked = field.defaultChecked;
    else if (field.value === delivered) field.value = field.defaultValue;
    else if (field.value.startsWith(delivered)) field.value = field.value.slice(delivered.length).trimStart();
    if (field.isConnected) save(field);
  }
}

document.addEventListener("input", ({ target }) => target.matches(FIELDS) && save(target));
