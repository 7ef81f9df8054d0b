// The messages of a transcript, as cards.

import { useState } from "preact/hooks";
import { Badge, LongText, html } from "./ui.js";

const TONES = { kept: "good", cut: "warn", dropped: "bad" };
const TITLES = { system: "System prompt", person: "The person", summary: "Summary of the work so far" };

const steps = (first, last) => (first === last ? `Step ${first}` : `Steps ${first}–${last}`);

export function Card({ card: { role, number, first, last, fate, text } }) {
  if (role === "gap") return html`<div class="message omitted muted small">${steps(first, last)} omitted</div>`;
  const isMarker = fate === "dropped" && text.trim() === `[... recall ${number}]`;
  return html`<div class="message ${TONES[fate] ?? (role === "summary" ? "accent" : "plain")}">
    <div class="row small"><b class="grow">${TITLES[role] ?? steps(number, number)}</b>${fate && html`<${Badge} tone=${TONES[fate]}>${fate}<//>`}</div>
    ${isMarker ? html`<p class="muted small">None of its text fitted. The agent sees only a marker, with which it can recall the step.</p>`
      : html`<${LongText} text=${text} startsWhole=${role === "summary"} />`}
  </div>`;
}

/** Neighbouring steps that were dropped are folded into one card, and drawn when it is opened. */
export function FoldedCards({ cards }) {
  const groups = [];
  for (const card of cards) {
    if (card.fate !== "dropped") groups.push(card);
    else if (Array.isArray(groups.at(-1))) groups.at(-1).push(card);
    else groups.push([card]);
  }
  return groups.map((group) => (Array.isArray(group) ? html`<${Dropped} cards=${group} />` : html`<${Card} card=${group} />`));
}

function Dropped({ cards }) {
  const [isOpen, setOpen] = useState(false);
  return html`<details class="message bad gap" onToggle=${({ target }) => setOpen(target.open)}>
    <summary><b>${steps(cards[0].number, cards.at(-1).number)}</b> <${Badge} tone="bad">dropped<//></summary>
    <div class="messages">${isOpen && cards.map((card) => html`<${Card} card=${card} />`)}</div>
  </details>`;
}
