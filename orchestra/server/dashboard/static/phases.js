// The phases that time is split into, as names and as coloured bars.

import { duration } from "./format.js";
import { html } from "./ui.js";

export const PHASE_NAMES = {
  load: "Load",
  queue: "Queue",
  retry: "Retry",
  prefill: "Prefill",
  decode: "Decode",
  denoise: "Denoise",
  encode: "Encode",
  model: "Model call",
  unfinished: "Unfinished model call",
  approval: "Approval",
  fallback: "Escalation",
  other: "Other",
};

export const PhaseKey = ({ phase, children }) => html`<span class="key" data-cause=${phase}><i class="swatch" />${PHASE_NAMES[phase]}${children}</span>`;

/** One bar of full width, from pairs of a phase and its seconds. */
export function PhaseBar({ phases }) {
  const total = phases.reduce((sum, [, seconds]) => sum + seconds, 0);
  const part = ([phase, seconds]) =>
    html`<i key=${phase} data-cause=${phase} title="${PHASE_NAMES[phase]} ${duration(seconds)}" style=${{ flex: (100 * seconds) / total }} />`;
  return html`<span class="split">${phases.filter(([, seconds]) => seconds > total / 100).map(part)}</span>`;
}
