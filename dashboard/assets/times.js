// Shows times as distances from now, by the server's clock, with the local time as a tooltip.

/** @type {[number, string][]} */
const UNITS = [[31_557_600, "y"], [86_400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

let serverAheadMs = 0;

/** A `Date` header has whole seconds, so only a clearly wrong clock is corrected. @param {Response} reply */
export function learnClock(reply) {
  const ahead = Date.parse(reply.headers.get("Date") ?? "") + 500 - Date.now();
  serverAheadMs = Math.abs(ahead) > 3000 ? ahead : 0;
}

/** @param {Date} at */
function distance(at) {
  const seconds = (at.getTime() - Date.now() - serverAheadMs) / 1000;
  const unit = UNITS.find(([length]) => Math.abs(seconds) >= (length === 1 ? 1 : 1.5 * length));
  if (!unit) return "now";
  const amount = `${Math.round(Math.abs(seconds) / unit[0])} ${unit[1]}`;
  return seconds > 0 ? `in ${amount}` : `${amount} ago`;
}

/** @param {ParentNode} root */
export function showTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const text = time.classList.contains("exact") ? at.toLocaleString("sv") : distance(at);
    if (time.textContent !== text) time.textContent = text;
    time.title = at.toString();
  }
}
