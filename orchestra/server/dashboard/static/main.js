// Shows the page that the address names, and refreshes it whenever the trace store changes.

import { address } from "./address.js";
import { get } from "./api.js";
import { comparePage } from "./compare.js";
import { show } from "./dom.js";
import { performancePage } from "./performance.js";
import { playgroundPage } from "./playground.js";
import { runsPage } from "./runs.js";
import { savingsPage } from "./savings.js";

const POLL_MS = 1000;
const CLOCK_MS = 5000; // periods move, and silent runs become interrupted, with no change to the store
const pages = { runs: runsPage(), performance: performancePage(), compare: comparePage(), savings: savingsPage(), playground: playgroundPage() };
const main = document.querySelector("main");
const connection = document.querySelector("#connection");
let shown; // the address and server state that the page reflects
let timer;

async function refresh() {
  const { page: given, argument } = address();
  const name = Object.hasOwn(pages, given) ? given : "runs";
  const page = pages[name];
  if (main.firstChild !== page.element) show(main, page.element);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  const status = await get("api/status");
  show(document.querySelector("#model"), status.model);
  const state = JSON.stringify([location.hash, status, page.followsClock && Math.floor(Date.now() / CLOCK_MS)]);
  if (state !== shown) await page.refresh(status, argument);
  shown = state;
}

async function poll() {
  const started = performance.now();
  let failure;
  if (!document.hidden || !shown) await refresh().catch((error) => (failure = error));
  const text = !failure ? "Live" : failure.status ? failure.message : "Reconnecting…";
  if (connection.textContent !== text) show(connection, text);
  connection.classList.toggle("lost", Boolean(failure));
  clearTimeout(timer);
  // An open dashboard must not take the engine's CPU: slow queries are asked less often.
  timer = setTimeout(poll, Math.max(POLL_MS, Math.min(5 * (performance.now() - started), 10_000)));
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
document.querySelector("#theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme === system ? "" : root.dataset.theme);
});
addEventListener("hashchange", poll);
document.addEventListener("visibilitychange", poll);
poll();
