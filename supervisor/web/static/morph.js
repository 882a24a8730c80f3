// Brings a page up to date in place, so that typed text, the focus, opened folds and scrolled boxes all stay.

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-kept") && !old.isEqualNode(fresh)) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) {
    const key = keyOf(node);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) {
    if (holdsDraft(node)) node.classList.add("stale");
    else node.remove();
  }
  // Moving an element would take the focus from it, so one that is in order stays, and the rest go around it.
  let previous = null;
  for (const [match, node] of pairs) {
    const next = previous ? previous.nextSibling : old.firstChild;
    const stays = match && (match === next || (match.nodeType === Node.ELEMENT_NODE && follows(match, previous)));
    if (!stays) old.insertBefore(match ?? node, next);
    if (match) morph(match, node);
    previous = match ?? node;
  }
}

function follows(node, previous) {
  return !previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
}

function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return node.getAttribute("id") ?? `${node.nodeName} ${node.classList[0]} ${node.getAttribute("name")}`;
}

function holdsDraft(node) {
  return [...(node.querySelectorAll?.("textarea") ?? [])].some((box) => box.value.trim());
}
