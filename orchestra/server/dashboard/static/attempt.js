// What the Playground's panels share: running one request, and playing its frames.

import { useLayoutEffect, useState } from "preact/hooks";
import { choose, link } from "./address.js";
import { Badge, Failure, Field, html } from "./ui.js";

const MOST_IN_ADDRESS = 20_000; // characters of one field
const attempts = new Map(); // by panel, so that a result is still there after a look at its trace

/**
 * Gives the panel's state, `start(work)` and `clear()`. `work(options, update)` sends its request
 * with `options`, and adds to the state with `update`.
 */
export function useAttempt(panel) {
  if (!attempts.has(panel)) attempts.set(panel, { state: {} });
  const kept = attempts.get(panel);
  const [, redraw] = useState();
  kept.redraw = redraw;
  const set = (state) => kept.redraw((kept.state = state));

  async function start(work) {
    if (kept.state.stop) return;
    // The trace's id is chosen here, so that a request that never answers still has a link.
    const hex = (bytes) => [...crypto.getRandomValues(new Uint8Array(bytes))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
    const [trace, controller] = [hex(16), new AbortController()];
    const update = (changes) => kept.state.trace === trace && set({ ...kept.state, ...changes });
    set({ trace, stop: () => controller.abort() });
    const error = await work({ signal: controller.signal, headers: { traceparent: `00-${trace}-${hex(8)}-01` } }, update).catch((failure) => failure);
    update({ stop: null, error, hasTrace: !error?.isUnsent && (!error?.status || Boolean(error.run)) });
  }

  function clear() {
    kept.state.stop?.();
    set({});
  }

  return [kept.state, start, clear];
}

/** Two buttons, so that the second half of a double click can neither stop the run nor repeat it. */
export function RunButtons({ attempt, children }) {
  return html`
    <button class="primary" aria-disabled=${Boolean(attempt.stop)} onClick=${(click) => click.detail > 1 && click.preventDefault()}>${children}</button>
    <button type="button" disabled=${!attempt.stop} onClick=${attempt.stop}>Stop</button>`;
}

export function Outcome({ attempt: { error, hasTrace, trace }, children }) {
  const isStopped = error?.name === "AbortError";
  return (hasTrace || error) && html`<div class="row outcome">
    ${children}
    ${isStopped ? html`<${Badge} tone="warn">Stopped<//>` : html`<${Failure} error=${error} />`}
    <span class="grow" />
    ${hasTrace && html`<a href=${link("runs", trace)}>Open the trace →</a>`}
  </div>`;
}

/** A field whose text is in the address, unless it is too long for a link. */
export function LinkedField({ name, query, preset, ...attributes }) {
  const isLeftOut = query[`${name}_left_out`];
  const tell = (text) => choose(text.length > MOST_IN_ADDRESS ? { [`${name}_left_out`]: 1 } : { [name]: text, [`${name}_left_out`]: null });
  return html`<${Field} name=${name} value=${query[name] ?? preset} onValue=${tell} ...${attributes} />
    ${isLeftOut && html`<p class="warning small">What was last typed here is too long for a link, so a link does not hold it.</p>`}`;
}

/** Steps through `total` frames as they arrive, one each `delay` milliseconds. `key` starts it again. */
export function usePlayer(total, delay, key) {
  const [held, setHeld] = useState({ key, index: total - 1, isPaused: false });
  const { index: wanted, isPaused } = held.key === key ? held : { index: 0, isPaused: false };
  const index = Math.max(isPaused || delay ? Math.min(wanted, total - 1) : total - 1, 0);
  const isPlaying = !isPaused && index < total - 1;
  useLayoutEffect(() => {
    const timer = isPlaying && setTimeout(() => setHeld({ key, index: index + 1, isPaused: false }), delay);
    return () => clearTimeout(timer);
  }, [key, index, isPlaying]);
  const toggle = () => setHeld({ key, index: isPlaying || index < total - 1 ? index : 0, isPaused: isPlaying });
  const controls = html`<div class="row player">
    <button type="button" disabled=${total < 2} onClick=${toggle}>${isPlaying ? "Pause" : "Play"}</button>
    <input class="grow" type="range" aria-label="Frame" min="0" max=${Math.max(total - 1, 0)} value=${index} disabled=${total < 2}
      onInput=${({ target }) => setHeld({ key, index: Number(target.value), isPaused: true })} />
    <span class="muted small number">${total > 0 && `frame ${index + 1} of ${total}`}</span>
  </div>`;
  return [index, controls];
}
