// What lies over the page, out of reach of live updates: the dialog and the toasts.

import { byId, fetchPage, wrap } from "./dom.js";
import { showTimes } from "./times.js";

const TOAST_LASTS_MS = 12_000;
const MOST_PASSING_TOASTS = 2;

export const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));

/**
 * Shows the page at `url` in the dialog, and says whether it could.
 * @param {string} url
 */
export async function openDialog(url) {
  const page = (await fetchPage(url).catch(() => null))?.page;
  if (!page) return false;
  showTimes(page);
  dialog.replaceChildren(...page.childNodes);
  dialog.ariaLabel = dialog.querySelector("h1")?.textContent ?? null;
  if (!dialog.open) dialog.showModal();
  /** @type {HTMLElement | null} */ (dialog.querySelector(".field :is(input, textarea, select)"))?.focus();
  return true;
}

/**
 * @param {string | Node} content Markup from the server, or a node.
 * @param {{ tone?: string, stays?: boolean }} options
 */
export function toast(content, { tone = "good", stays = false } = {}) {
  const body = wrap("div", typeof content === "string" ? content : "");
  if (typeof content !== "string") body.append(content);
  const close = Object.assign(document.createElement("button"), { textContent: "×", ariaLabel: "Dismiss" });
  const box = Object.assign(document.createElement("div"), { className: `toast ${tone} ${stays ? "" : "passing"}` });
  close.onclick = () => box.remove();
  box.append(body, close);
  byId("toasts").append(box);
  [...document.querySelectorAll(".toast.passing")].slice(0, -MOST_PASSING_TOASTS).forEach((old) => old.remove());
  const expire = () => void (box.matches(":hover, :focus-within") ? setTimeout(expire, 1000) : box.remove());
  if (!stays) setTimeout(expire, TOAST_LASTS_MS);
}
