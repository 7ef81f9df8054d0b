// Shows the page that the address names.

import { render } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { useAddress } from "./address.js";
import { ChoresPage } from "./chores.js";
import { ComparePage } from "./compare.js";
import { useServer } from "./live.js";
import { PerformancePage } from "./performance.js";
import { PlaygroundPage } from "./playground.js";
import { RunsPage } from "./runs.js";
import { SavingsPage } from "./savings.js";
import { Empty, html } from "./ui.js";

const PAGES = new Map([
  ["runs", ["Runs", RunsPage]],
  ["performance", ["Performance", PerformancePage]],
  ["compare", ["Compare", ComparePage]],
  ["chores", ["Chores", ChoresPage]],
  ["savings", ["Savings", SavingsPage]],
  ["playground", ["Playground", PlaygroundPage]],
]);
const THEME = "Switch between light and dark";
const root = document.documentElement;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme === system ? "" : root.dataset.theme);
}

const NoSuchPage = () => html`<${Empty} title="There is no such page">Choose one above.<//>`;

/** A page that cannot be drawn says so, and does not go on showing what it last drew. */
function Main({ Page, ...props }) {
  const [error, retry] = useErrorBoundary(reportError);
  useEffect(() => void (error && retry()), [location.hash]);
  return html`<main>${error ? html`<${Empty} title="This page could not be drawn">${String(error)}<//>` : html`<${Page} ...${props} />`}</main>`;
}

function App() {
  const { page, argument, query } = useAddress();
  const { status, failure, isPaused } = useServer();
  const [title, Page] = PAGES.get(page) ?? ["Not found", NoSuchPage];
  const playground = useRef("#/playground"); // so that what was typed is there on coming back
  if (page === "playground") playground.current = location.hash;
  useEffect(() => void (document.title = `${title} · Orchestra`), [title]);
  const tab = ([name, [text]]) =>
    html`<a href=${name === "playground" ? playground.current : `#/${name}`} aria-current=${name === page ? "page" : null}>${text}</a>`;
  return html`
    <header>
      <a class="brand" href="#/runs"><img src="static/logo.svg" alt="" width="22" height="22" />Orchestra</a>
      <nav aria-label="Pages">${[...PAGES].map(tab)}</nav>
      <span id="model" class="muted clip">${status?.model}</span>
      <span id="connection" role="status" class=${failure ? "lost" : isPaused ? "paused" : null}>
        ${failure ?? (isPaused ? "Paused while text is selected" : status && "Live")}
      </span>
      <button id="theme" class="quiet" type="button" aria-label=${THEME} title=${THEME} onClick=${switchTheme} />
    </header>
    ${status && html`<${Main} key=${page} Page=${Page} argument=${argument} query=${query} server=${status} />`}`;
}

root.dataset.theme = localStorage.getItem("theme") ?? "";
render(html`<${App} />`, document.querySelector("#app"));
