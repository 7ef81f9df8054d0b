// The parts that all pages share. Traced text is untrusted, and Preact puts it only in text nodes.

import htm from "htm";
import { h } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { plural } from "./format.js";

export const html = htm.bind(h);

const TYPING_MS = 200;
const FOLDED_CHARACTERS = 600;
const FOLDED_LINES = 8;

export const Badge = ({ tone = "plain", title, children }) => html`<span class="badge ${tone}" title=${title}>${children}</span>`;

const STATUSES = {
  ok: ["ok", "good"],
  running: ["running", "accent"],
  waiting: ["waiting", "warn"],
  cancelled: ["cancelled", "plain"],
  timeout: ["timed out", "bad"],
  interrupted: ["interrupted", "bad", "Its process was killed or frozen."],
};

export function Status({ status }) {
  const [text, tone, title] = STATUSES[status] ?? ["failed", "bad"];
  return html`<${Badge} tone=${tone} title=${title}>${text}<//>`;
}

export const isOpen = (status) => ["running", "interrupted", "waiting"].includes(status);

export function Empty({ title, command, children }) {
  return html`<div class="empty"><h2>${title}</h2><p>${children}</p>${command && html`<pre>${command}</pre>`}</div>`;
}

export const Failure = ({ error }) => error && html`<p class="failure" role="alert">${error.message}</p>`;

/** `pairs` are of a name and a value. What is not a pair is left out. */
export function Facts({ pairs }) {
  return html`<dl class="facts">${pairs.filter(Boolean).map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
}

export function Tile({ title, value, note, tone = "", children }) {
  return html`<section class="card tile ${tone}"><h2>${title}</h2><strong>${value}</strong><span class="muted small">${note}</span>${children}</section>`;
}

/** A row has a `key`, `cells` and perhaps `isCurrent`. After `names` columns come the figures. */
export function Table({ headings, rows, names = 1 }) {
  const kind = (index) => (index < names ? null : "number");
  return html`<div class="figures"><table>
    <thead><tr>${headings.map((heading, index) => html`<th class=${kind(index)}>${heading}</th>`)}</tr></thead>
    <tbody>${rows.map(({ key, cells, isCurrent }) => html`
      <tr key=${key} aria-current=${isCurrent ? "true" : null}>
        ${cells.map((cell, index) => html`<td class=${kind(index)} data-heading=${headings[index]}>${cell}</td>`)}
      </tr>`)}
    </tbody>
  </table></div>`;
}

/** `options` are pairs of a value and its text. The empty value is given as null. */
export function Select({ label, options, value, onValue }) {
  return html`<select aria-label=${label} value=${String(value ?? "")} onChange=${({ target }) => onValue(target.value || null)}>
    ${options.map(([option, text]) => html`<option key=${option} value=${option}>${text}</option>`)}
  </select>`;
}

/** A text field that follows `value`, except where that only echoes what is being typed. */
export function Field({ as = "input", value, onValue, ...attributes }) {
  const element = useRef();
  const typing = useRef({});
  useLayoutEffect(() => {
    if ((value ?? "") !== typing.current.told) element.current.value = typing.current.told = value ?? "";
  }, [value]);
  useEffect(() => () => clearTimeout(typing.current.timer), []);
  function tell() {
    clearTimeout(typing.current.timer);
    if (element.current && element.current.value !== typing.current.told) onValue((typing.current.told = element.current.value));
  }
  function wait() {
    clearTimeout(typing.current.timer);
    typing.current.timer = setTimeout(tell, TYPING_MS);
  }
  return html`<${as} ref=${element} onInput=${wait} onChange=${tell} ...${attributes} />`;
}

/** A long text starts folded, unless it `startsWhole`. */
export function LongText({ text, startsWhole = false }) {
  const [isWhole, setWhole] = useState(startsWhole);
  const start = text.slice(0, FOLDED_CHARACTERS).split("\n", FOLDED_LINES).join("\n");
  const rest = text.length - start.length;
  if (rest < FOLDED_CHARACTERS / 4) return html`<pre>${text}</pre>`;
  return html`<pre>${isWhole ? text : `${start}…`}</pre>
    <button type="button" class="link small" aria-expanded=${isWhole} onClick=${() => setWhole(!isWhole)}>
      ${isWhole ? "Show less" : `Show ${plural(rest, "more character")}`}
    </button>`;
}

export const share = (part, whole) => `${(100 * part) / (whole || 1)}%`;
