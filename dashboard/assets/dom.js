// Small steps that the other modules share.

/** How long a reply may take before the connection counts as lost. */
const PATIENCE_MS = 4000;

/**
 * An element that the layout always has.
 * @param {string} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Markup from the server, which has escaped all that users wrote.
 * @param {string} tag
 * @param {string} html
 */
export function wrap(tag, html) {
  return Object.assign(document.createElement(tag), { innerHTML: html });
}

/**
 * Calls `handle` for each event of `type` on or in an element that matches `selector`.
 * @template {keyof DocumentEventMap} T
 * @param {T} type
 * @param {string} selector
 * @param {(element: any, event: DocumentEventMap[T]) => void} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target instanceof Element && event.target.closest(selector);
    if (element) handle(element, event);
  });
}

/**
 * The header tells the server that the request is our script's, and no other site's.
 * @param {string} url
 * @param {RequestInit} init
 */
export function request(url, init) {
  return fetch(url, { ...init, cache: "no-store", headers: { ...init.headers, "Floodwall-Script": "1" } });
}

/**
 * Fetches a page. `page` is null unless the server sent one.
 * @param {string} url
 * @param {string} [tag] The tag of what is shown already.
 */
export async function fetchPage(url, tag) {
  const reply = await request(url, { headers: tag ? { "If-None-Match": tag } : {}, signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { reply, page: page.getElementById("main") };
}
