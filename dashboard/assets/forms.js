// Sends forms without leaving the page, so that a refused one keeps all that was typed.

import { request, wrap } from "./dom.js";
import { refresh } from "./live.js";
import { morphChildren } from "./morph.js";
import { dialog, toast } from "./overlays.js";

/** @typedef {{ html: string, go: string | null, stays: boolean }} Done */
/** @typedef {{ detail: string, field?: string }} Problem */

const PATIENCE_MS = 30_000;
const PREVIEW_AFTER_MS = 150;
const CARRIED = "floodwall-notice";

/** @type {Problem} */
const NO_ANSWER = { detail: "The server did not answer, so the change may or may not have been made." };

/** The number of each form's latest preview. @type {WeakMap<HTMLFormElement, number>} */
const previews = new WeakMap();

/**
 * @param {HTMLFormElement} form
 * @param {string} url
 * @returns {Promise<Done | Problem>}
 */
async function send(form, url) {
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const reply = request(url, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) });
  return reply.then((answer) => answer.json()).catch(() => NO_ANSWER);
}

/** @param {HTMLFormElement} form */
function clearProblems(form) {
  form.querySelectorAll(".error").forEach((error) => error.remove());
  form.querySelectorAll("[aria-invalid]").forEach((input) => input.removeAttribute("aria-invalid"));
}

/**
 * Shows a problem beside its field, or else above the button, or else as a toast. Returns the field.
 * @param {HTMLFormElement} form
 * @param {Problem} problem
 */
function showProblem(form, { detail, field = "" }) {
  const name = field.split(/[.[]/)[0];
  const input = [...form.querySelectorAll(".field [name]")].find((one) => one.getAttribute("name") === name);
  const text = input && detail.startsWith(`${name}: `) ? detail.slice(name.length + 2) : detail;
  const error = Object.assign(document.createElement("p"), { className: "error", role: "alert" });
  error.textContent = text.charAt(0).toUpperCase() + text.slice(1);
  const footer = form.querySelector("footer");
  if (input) {
    error.id = `${input.id}-error`;
    input.setAttribute("aria-invalid", "true");
    input.after(error);
    input.closest("details")?.setAttribute("open", "");
  } else if (footer) {
    footer.prepend(error);
  } else {
    toast(error, { tone: "bad" });
  }
  return /** @type {HTMLElement | undefined} */ (input);
}

/**
 * Shows what sending the form would do.
 * @param {HTMLFormElement} form
 * @param {{ quietly?: boolean }} options Quietly leaves the problems that are shown as they are.
 */
export async function preview(form, { quietly = false } = {}) {
  const [url, output, turn] = [form.dataset.preview, form.querySelector("output"), (previews.get(form) ?? 0) + 1];
  if (!url || !output) return;
  previews.set(form, turn);
  await new Promise((resolve) => setTimeout(resolve, quietly ? 0 : PREVIEW_AFTER_MS));
  const answer = previews.get(form) === turn && (await send(form, url));
  if (!answer || previews.get(form) !== turn) return;
  morphChildren(output, wrap("div", "html" in answer ? answer.html : ""));
  if (quietly) return;
  clearProblems(form);
  if ("detail" in answer && answer !== NO_ANSWER) showProblem(form, answer);
}

/** @param {HTMLFormElement} form */
export async function submit(form) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  previews.set(form, (previews.get(form) ?? 0) + 1);
  const answer = await send(form, form.getAttribute("action") ?? "");
  form.ariaBusy = null;
  clearProblems(form);
  if ("detail" in answer) {
    if (form.querySelector("footer")) form.dataset.edited = "";
    showProblem(form, answer)?.focus();
    return void (await Promise.all([preview(form, { quietly: true }), refresh()]));
  }
  delete form.dataset.edited;
  if (answer.go) {
    sessionStorage.setItem(CARRIED, answer.html);
    return location.assign(answer.go);
  }
  if (dialog.contains(form)) dialog.close();
  form.closest(".toast")?.remove();
  // The preview was of the draft, and so was its offer to replace someone else's revision.
  form.querySelector("output")?.replaceChildren();
  form.reset();
  await refresh();
  toast(answer.html, { stays: answer.stays });
}

/** Shows the notice of the form that led to this page. */
export function showCarriedNotice() {
  const html = sessionStorage.getItem(CARRIED);
  sessionStorage.removeItem(CARRIED);
  if (html) toast(html);
}
