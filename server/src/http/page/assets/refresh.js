// Keeps the page fresh, and says so when the broker has stopped answering.

import { removeDismissed } from "./buttons.js";
import { patch } from "./patch.js";

/** A frozen broker is told from a busy one by its probe, which answers within three seconds. */
const PROBE_MS = 4000;
const PAGE_MS = 20000;
const RETRY_MS = 2000;
const TYPING_MS = 200;

const { refresh: seconds, broker } = document.body.dataset;
let lastAnswer = new Date();
let timer = 0;
let round = 0;

/** @param {number} delay */
function refreshIn(delay) {
  clearTimeout(timer);
  round += 1;
  timer = setTimeout(refresh, delay, round);
}

/** @param {number} ownRound An answer is dropped if another round has been asked for since. */
async function refresh(ownRound) {
  const outcome = await load().catch(explain);
  if (ownRound !== round) return;
  if (typeof outcome === "string") {
    showSilence(outcome);
    refreshIn(RETRY_MS);
    return;
  }
  lastAnswer = new Date();
  removeDismissed(outcome);
  patch(document.body, outcome.body);
  document.title = outcome.title;
  document.body.classList.remove("silent");
  if (seconds) refreshIn(Number(seconds) * 1000);
}

/** @returns {Promise<Document | string>} The page as it is now, or why there is none. */
async function load() {
  await fetch(new URL("healthz", location.href), { signal: AbortSignal.timeout(PROBE_MS) });
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(PAGE_MS) });
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (answer.status === 401) return "It wants its admin token; reload the page.";
  return answer.ok && page.getElementById("main") ? page : `The answer is ${answer.status}.`;
}

/** @param {Error} error */
function explain(error) {
  return error.name === "TimeoutError"
    ? "It may be frozen, or cut off."
    : "It may be stopped, or cut off.";
}

/** @param {string} why */
function showSilence(why) {
  const [banner, state] = ["silence", "state"].map((id) => document.getElementById(id));
  if (!banner || !state) return;
  const isToday = lastAnswer.toDateString() === new Date().toDateString();
  const since = isToday ? lastAnswer.toLocaleTimeString() : lastAnswer.toLocaleString();
  const text = `${broker} has been silent since ${since}. ${why} What follows is from then. This page keeps trying.`;
  // A screen reader would repeat an alert that is written again.
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = false;
  state.className = "pill bad";
  state.textContent = "No answer";
  document.title = `No answer · ${broker} · Ullage`;
  document.body.classList.add("silent");
}

/** @param {Event} event */
function search(event) {
  const form = event.target instanceof Element && event.target.closest("form[data-live]");
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  history.replaceState(null, "", new URL(`?${new URLSearchParams(fields)}`, location.href));
  refreshIn(TYPING_MS);
}

document.addEventListener("input", search);
document.addEventListener("submit", search);
// A link would lead to the browser's error page, which does not come back by itself.
document.addEventListener("click", (event) => {
  const isLink = event.target instanceof Element && event.target.closest("a");
  if (isLink && document.body.classList.contains("silent")) event.preventDefault();
});
removeDismissed(document);
if (seconds) {
  refreshIn(Number(seconds) * 1000);
  // A tab that was out of sight has had its timers slowed.
  document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
}
