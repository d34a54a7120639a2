// Keeps the open page up to date by asking for it again. A hidden tab asks for nothing.

import { byId, fetchPage } from "./dom.js";
import { morph } from "./morph.js";
import { learnClock, showTimes } from "./times.js";

const USUAL_PAUSE_MS = 1000;
/** After a change the pauses start this short, and double, so that its spread is seen as it happens. */
const FIRST_PAUSE_MS = 125;

let pause = USUAL_PAUSE_MS;
let timer = 0;
let latest = 0;
let heard = new Date();

/**
 * @param {"good" | "warning" | "bad"} tone
 * @param {string} state
 * @param {(string | Node)[]} explanation
 */
function report(tone, state, ...explanation) {
  const [pulse, trouble] = [byId("pulse"), byId("trouble")];
  if (pulse.textContent === state) return;
  pulse.className = trouble.className = tone;
  pulse.children[0].textContent = state;
  trouble.replaceChildren(...explanation);
  trouble.hidden = explanation.length === 0;
}

/** Leaving the page would lose a draft, so then signing in takes another tab. */
function signInAgain() {
  const url = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
  if (!document.querySelector("[data-edited]")) return location.assign(url);
  const link = Object.assign(document.createElement("a"), { href: "/sign-in", target: "_blank", textContent: "Sign in" });
  report("bad", "Signed out", "You are signed out. ", link, " in another tab, and your draft stays here.");
}

async function update() {
  const [turn, shown] = [++latest, byId("main")];
  const answer = await fetchPage(location.href, shown.dataset.tag).catch(() => null);
  if (turn !== latest) return;
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || update(), pause);
  pause = Math.min(pause * 2, USUAL_PAUSE_MS);
  if (answer?.reply.status === 401) return signInAgain();
  showTimes(shown);
  if (!answer || (!answer.page && answer.reply.status !== 304)) {
    return report("bad", "Offline", `Connection lost. This is how things stood at ${heard.toLocaleTimeString()}. Retrying…`);
  }
  heard = new Date();
  learnClock(answer.reply);
  if (answer.page) {
    showTimes(answer.page);
    morph(shown, answer.page);
  }
  if (answer.reply.headers.has("Floodwall-Stale")) {
    report("warning", "Stale", "This server cannot reach its store. It shows its last state, and refuses changes.");
  } else {
    report("good", "Live");
  }
}

/** Updates the page at once, if it is a live one. */
export async function refresh() {
  pause = FIRST_PAUSE_MS;
  if (document.getElementById("main")) await update();
}

export function stayLive() {
  if (!document.getElementById("main")) return;
  showTimes(document);
  timer = setTimeout(update, pause);
  document.addEventListener("visibilitychange", () => document.hidden || update());
}
