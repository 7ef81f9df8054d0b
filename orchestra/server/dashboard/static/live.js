// Keeps what a page shows up to date, and holds an update back while it would disturb the reader.

import { useEffect, useRef, useState } from "preact/hooks";
import { queryString } from "./address.js";
import { get } from "./api.js";

const POLL_MS = 1000;
const CLOCK_MS = 5000; // periods move, and silent runs become interrupted, with no change to the store
const AIM_MS = 500; // a pointer that has just moved over a control is probably about to click it
const GLANCE_MS = 100;
const STEADY = "h1, h2, pre, code, .steady"; // no update rewrites the text in these

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
let revision; // of the trace store
let isPressed = false;
let aimedAt = -Infinity;

for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
  addEventListener(type, ({ buttons, target }) => {
    // An open menu swallows the release.
    isPressed = (buttons & 1) > 0 && type !== "pointercancel" && !target.closest?.("select, input");
    if (target.closest?.("main :is(a, button, summary)")) aimedAt = performance.now();
  }, { capture: true, passive: true });
}

function isSelecting() {
  const selection = getSelection();
  if (selection.isCollapsed) return false;
  const node = selection.getRangeAt(0).commonAncestorContainer;
  return !(node instanceof Element ? node : node.parentElement).closest(STEADY);
}

const isBusy = () => isPressed || performance.now() - aimedAt < AIM_MS || isSelecting();

/** The server's `status`, any `failure` to get it, and whether updates are paused. */
export function useServer() {
  const [server, setServer] = useState({});
  useEffect(() => {
    let shown;
    async function poll() {
      const { revision: latest, ...status } = await get("api/status");
      revision = latest;
      return { status, failure: null };
    }
    (async () => {
      for (let state = {}; ; await sleep(POLL_MS)) {
        if (document.hidden && shown) continue;
        const found = await poll().catch((error) => ({ failure: error.status ? error.message : "Reconnecting…" }));
        state = { ...state, ...found, isPaused: isSelecting() };
        if (shown !== (shown = JSON.stringify(state))) setServer(state);
      }
    })();
  }, []);
  return server;
}

/**
 * The JSON at `path`, asked for again as the store changes, until `isFinal(data)`.
 *
 * Gives `data`, `error`, `isGone` (a 404) and `isCurrent`, which is false while `data` is still
 * that of an earlier path. `more()` adds to the query of each update. `every` is in milliseconds.
 */
export function useLive(path, query = {}, { isFinal, more, reviver, every = CLOCK_MS } = {}) {
  const url = path && `${path}?${queryString(query)}`;
  const [state, setState] = useState({});
  const latestMore = useRef();
  latestMore.current = more;
  useEffect(() => {
    if (!url) return;
    const stop = new AbortController();
    (async () => {
      for (let isFirst = true, data; ; isFirst = false) {
        const [seen, began] = [revision, performance.now()];
        const extra = isFirst ? "" : queryString(latestMore.current?.() ?? {});
        const error = await get(extra ? `${url}&${extra}` : url, stop.signal, reviver).then((found) => void (data = found), (failure) => failure);
        // An open dashboard must not take the engine's CPU: slow queries are asked less often.
        const rest = Math.min(5 * (performance.now() - began), 10_000);
        while (!isFirst && isBusy() && !stop.signal.aborted) await sleep(GLANCE_MS);
        if (stop.signal.aborted) return;
        const isGone = error?.status === 404;
        if (isGone) data = undefined;
        // The header tells of a lost server, so what is on the page can stay as it is.
        setState({ url, data, isGone, error: !isGone && (error?.status || !data) ? error : null });
        if (!error && isFinal?.(data)) return;
        await sleep(rest);
        const isDue = () => !document.hidden && (revision !== seen || performance.now() - began > every);
        while (!isDue() && !stop.signal.aborted) await sleep(GLANCE_MS);
      }
    })();
    return () => stop.abort();
  }, [url]);
  return { ...state, isCurrent: state.url === url };
}

/** While `isHeld`, the items keep the order that they were last shown in under `scope`, and new ones come first. */
export function useSteadyOrder(items, keyOf, scope, isHeld = true) {
  const shown = useRef({});
  const places = isHeld && scope && shown.current.scope === scope ? shown.current.places : new Map();
  // One that is new at the end has only moved up from the next page.
  const lastKnown = items.findLastIndex((item) => places.has(keyOf(item)));
  const placed = items.map((item, index) => [places.get(keyOf(item)) ?? (index > lastKnown ? places.size : -1), item]);
  const ordered = placed.sort(([a], [b]) => a - b).map(([, item]) => item);
  shown.current = { scope, places: new Map(ordered.map((item, index) => [keyOf(item), index])) };
  return ordered;
}
