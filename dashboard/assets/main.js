// Connects events to what they do. Listeners sit on the document, so they hold for whatever a live update adds.

import { on } from "./dom.js";
import { preview, showCarriedNotice, submit } from "./forms.js";
import { refresh, stayLive } from "./live.js";
import { dialog, openDialog, toast } from "./overlays.js";

/** @param {ParentNode} root */
function previewAll(root) {
  root.querySelectorAll("form").forEach((form) => preview(form, { quietly: true }));
}

/** @param {Element | null} [except] */
function closeMenus(except) {
  document.querySelectorAll(".menu[open]").forEach((menu) => menu === except || menu.removeAttribute("open"));
}

on("submit", "form[method=post]", (/** @type {HTMLFormElement} */ form, event) => {
  event.preventDefault();
  submit(form);
});

on("input", "form[method=post]", (/** @type {HTMLFormElement} */ form) => {
  form.dataset.edited = "";
  preview(form);
});

on("input", "[data-filter]", (/** @type {HTMLInputElement} */ input) => {
  const url = new URL(location.href);
  url.searchParams.set(input.name, input.value);
  url.searchParams.delete(`${input.name}_page`);
  history.replaceState(null, "", url);
  refresh();
});

on("click", "a[aria-haspopup=dialog], #dialog .tabs a", async (/** @type {HTMLAnchorElement} */ link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (await openDialog(link.href)) previewAll(dialog);
  else toast(new Text("The server did not answer."), { tone: "bad" });
});

on("click", "[data-closes]", (/** @type {HTMLElement} */ button) => (dialog.contains(button) ? dialog.close() : history.back()));

on("click", "body", (_, event) => closeMenus(/** @type {Element} */ (event.target).closest(".menu")));

on("keydown", "body", (_, event) => {
  const isTyping = /** @type {Element} */ (event.target).matches("input, textarea, select");
  if (event.key === "Escape") closeMenus();
  // The dialog's own `cancel` event would not do: browsers let a second Escape pass it by.
  if (event.key === "Escape" && !event.isComposing && dialog.querySelector("[data-edited]")) {
    event.preventDefault();
    if (confirm("Discard what you have typed?")) dialog.close();
  }
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());

addEventListener("beforeunload", (event) => {
  if (document.querySelector("[data-edited] textarea")) event.preventDefault();
});

stayLive();
previewAll(document);
showCarriedNotice();
