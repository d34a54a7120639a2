// Makes the page look like a newer one by the smallest edits, so that focus, selection and scrolling survive.

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/** What someone has typed into is theirs until it is sent. @param {Node} node */
function holdsDraft(node) {
  return node instanceof Element && (node.matches("[data-edited]") || node.querySelector("[data-edited]") !== null);
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function copyAttributes(shown, wanted) {
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/**
 * Pairs each wanted child with the shown one that has its key, or else with the next of its kind.
 * @param {Element} shown
 * @param {Element} wanted
 */
function pairChildren(shown, wanted) {
  /** @param {Node} node */
  const identity = (node) => `${node.nodeName} ${keyOf(node) ?? ""}`;
  /** @type {Map<string, ChildNode[]>} */
  const unpaired = new Map();
  for (const child of shown.childNodes) {
    const alike = unpaired.get(identity(child));
    if (alike) alike.push(child);
    else unpaired.set(identity(child), [child]);
  }
  const pairs = [...wanted.childNodes].map((child) => ({ child, twin: unpaired.get(identity(child))?.shift() }));
  return { pairs, gone: [...unpaired.values()].flat() };
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
export function morphChildren(shown, wanted) {
  const { pairs, gone } = pairChildren(shown, wanted);
  gone.filter((node) => !holdsDraft(node)).forEach((node) => node.remove());
  // Moving an element drops its focus, so the others are arranged around the one that has it.
  const anchor = pairs.findIndex(({ twin }) => twin?.contains(document.activeElement));
  const nodes = pairs.map(({ child, twin }) => (twin ? morph(twin, child) : child));
  for (let at = anchor - 1; at >= 0; at--) {
    if (nodes[at + 1].previousSibling !== nodes[at]) nodes[at + 1].before(nodes[at]);
  }
  for (let at = anchor + 1; at < nodes.length; at++) {
    const place = at === 0 ? shown.firstChild : nodes[at - 1].nextSibling;
    if (place !== nodes[at]) shown.insertBefore(nodes[at], place);
  }
}

/**
 * @param {ChildNode} shown
 * @param {ChildNode} wanted
 */
export function morph(shown, wanted) {
  if (shown.isEqualNode(wanted)) return shown;
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (!getSelection()?.containsNode(shown, true) || getSelection()?.isCollapsed) shown.nodeValue = wanted.nodeValue;
  } else if (!shown.matches("[data-edited], [aria-busy], output")) {
    copyAttributes(shown, wanted);
    morphChildren(shown, wanted);
  }
  return shown;
}
