// The phases that time is split into, as names and as coloured bars.

import { html } from "./dom.js";
import { duration } from "./format.js";

export const PHASE_NAMES = { load: "Load", queue: "Queue", retry: "Retry", prefill: "Prefill", denoise: "Denoise", fallback: "Escalation", other: "Other" };

export const phaseKey = (phase, ...rest) => html("span", { "data-cause": phase }, html("i.swatch"), PHASE_NAMES[phase], rest);

/** One bar of full width, from pairs of a phase and its seconds. */
export function phaseBar(phases) {
  const total = phases.reduce((sum, [, seconds]) => sum + seconds, 0);
  const part = ([phase, seconds]) =>
    html("i", { "data-cause": phase, title: `${PHASE_NAMES[phase]} ${duration(seconds)}`, style: { flex: (100 * seconds) / total } });
  return html("span.split", {}, phases.filter(([, seconds]) => seconds > total / 100).map(part));
}
