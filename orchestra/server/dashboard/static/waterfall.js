// A run's steps on one time axis. A step opens to show all that was recorded of it.

import { useEffect, useRef } from "preact/hooks";
import { choose, listed, useAddress, withListed } from "./address.js";
import { count, dollars, duration, roundStep, spending, withoutOwner } from "./format.js";
import { useLive } from "./live.js";
import { PHASE_NAMES, PhaseKey } from "./phases.js";
import { Badge, Status, html, isOpen, share } from "./ui.js";

const INDENT_PX = 14;
const DEEPEST_INDENT = 10;
const MOST_UNFOLDED = 16; // in a larger run, what is off the critical path starts folded
const WIDE = 30; // among more siblings than this, the few that matter are drawn first
const MOST_RAISED = 5;

export const WITHHELD =
  "The error's message was not recorded, since it may quote users' text. To record it, pass capture_content=True to Orchestra, or set OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT=SPAN_ONLY.";

const laneOf = (id) => document.getElementById(`step-${id}`);
const hasFailed = ({ status }) => ["error", "timeout", "interrupted"].includes(status);

/** Opens a step of the run that is shown, and goes to it. */
export function StepLink({ id, children }) {
  const { query } = useAddress();
  function go() {
    choose({ open: withListed(query.open, id, true), fold: null });
    requestAnimationFrame(() => {
      laneOf(id)?.scrollIntoView({ block: "center" });
      laneOf(id)?.focus();
    });
  }
  return html`<button type="button" class="link" onClick=${go}>${children}</button>`;
}

export function Waterfall({ run, query }) {
  const span = run.steps.reduce((end, step) => Math.max(end, step.start + step.duration), 0);
  const tick = roundStep(span, 6);
  const ticks = Array.from({ length: Math.floor((0.97 * span) / tick) + 1 }, (_, index) => index * tick);
  const seen = Object.keys(PHASE_NAMES).filter((phase) => run.steps.some((step) => step.phases[phase] > span / 200));
  const hasCost = run.steps.some((step) => step.cost || step.unpriced_calls);
  const shownUnfolded = useRef(new Set());
  const lanes = layOut(run, query, shownUnfolded.current);
  useEffect(() => void laneOf(listed(query.open)[0])?.scrollIntoView({ block: "nearest" }), []);
  return html`<section class="card waterfall ${hasCost ? "priced" : ""}" style=${{ "--tick": share(tick, span) }}>
    <div class="row">
      <h2 class="grow">Waterfall</h2>
      ${run.steps.length < run.step_count && html`<span class="muted small">Showing the ${count(run.steps.length)} steps that matter most, of ${count(run.step_count)}</span>`}
      <span class="row muted small">
        ${seen.map((phase) => html`<${PhaseKey} key=${phase} phase=${phase} />`)}
        <span class="key"><i class="swatch critical-key" />Critical path</span>
      </span>
    </div>
    <div class="ruler">
      <span class="label">Step</span>
      <div class="track">${ticks.map((time) => html`<span style=${{ left: share(time, span) }}>${duration(time)}</span>`)}</div>
      <span class="number">Time</span>
      ${hasCost && html`<span class="number cost">Cost</span>`}
    </div>
    ${lanes.map((lane) => html`<${Lane} key=${lane.step.id} ...${lane} run=${run} query=${query} span=${span} hasCost=${hasCost} />`)}
  </section>`;
}

/** The lanes to draw, in order. What was once shown unfolded stays so until the reader folds it. */
function layOut(run, query, shownUnfolded) {
  const [opened, folded, unfolded] = [query.open, query.fold, query.unfold].map((ids) => new Set(listed(ids)));
  const isNamed = ({ id }) => id === run.awaited?.id || id === run.culprit.id;
  const holds = (step, test) => test(step) || step.below.some(test);
  const lanes = [];
  for (const pending = [nest(run.steps)]; pending.length; ) {
    const step = pending.pop();
    const matters = run.steps.length <= MOST_UNFOLDED || step.critical || step.below.some((inner) => hasFailed(inner) || isNamed(inner) || opened.has(inner.id));
    const isFolded = folded.has(step.id) || !(matters || unfolded.has(step.id) || shownUnfolded.has(step.id));
    lanes.push({ step, isFolded, isOpened: opened.has(step.id) });
    if (isFolded) continue;
    if (step.children.length) shownUnfolded.add(step.id);
    // Steps that follow each other are all on the critical path, and keep their order.
    const isFanOut = step.children.length > WIDE && step.children.filter((child) => child.critical).length < step.children.length / 2;
    const raised = isFanOut ? [isNamed, hasFailed].flatMap((test) => step.children.filter((child) => holds(child, test))).slice(0, MOST_RAISED) : [];
    pending.push(...[...new Set([...raised, ...step.children])].reverse());
  }
  return lanes;
}

/** The root of steps that come in depth-first order, each given `children` and all `below` it. */
function nest(steps) {
  const path = [];
  for (const given of steps) {
    const step = { ...given, children: [], below: [] };
    path.length = step.depth;
    path.at(-1)?.children.push(step);
    for (const ancestor of path) ancestor.below.push(step);
    path.push(step);
  }
  return path[0];
}

function Bar({ step, span }) {
  const phases = Object.entries(step.phases);
  return html`<div class=${phases.length ? "bar" : "bar parent"} data-cause="other" data-status=${step.status}
    style=${{ left: share(step.start, span), width: share(step.duration, span) }}>
    ${phases.map(([phase, seconds]) => html`<i data-cause=${phase} style=${{ width: share(seconds, step.duration) }} />`)}
  </div>`;
}

/** A folded lane shows the work of the steps below it in place. */
function Lane({ run, step, isFolded, isOpened, query, span, hasCost }) {
  function refold(event) {
    event.preventDefault();
    event.stopPropagation(); // or the lane opens too
    choose({ fold: withListed(query.fold, step.id, !isFolded), unfold: withListed(query.unfold, step.id, isFolded) });
  }
  function inspect(event) {
    event.preventDefault();
    choose({ open: withListed(query.open, step.id, !isOpened) });
  }
  const work = isFolded ? step.below.filter((inner) => Object.keys(inner.phases).length) : [];
  const title = [step.name, ...Object.entries(step.phases).map(([phase, seconds]) => `${PHASE_NAMES[phase]} ${duration(seconds)}`)].join("\n");
  return html`<details class="step ${step.critical ? "critical" : ""}" open=${isOpened}>
    <summary class="lane" id="step-${step.id}" title=${title} onClick=${inspect}>
      <span class="label" style=${{ paddingLeft: `${INDENT_PX * Math.min(step.depth, DEEPEST_INDENT)}px` }}>
        ${step.children.length
          ? html`<button class="fold" aria-label="Steps of ${step.name}" aria-expanded=${!isFolded} onClick=${refold} />`
          : html`<span class="fold" />`}
        <span class="clip steady">${withoutOwner(step.name)}</span>
        ${step.status !== "ok" && html`<${Status} status=${step.status} />`}
        ${step.id === run.awaited?.id && step.depth > 0 && run.status === "running" && html`<${Badge} tone="warn">waited on<//>`}
        ${step.remark && html`<${Badge}>${String(step.remark)}<//>`}
      </span>
      <div class="track">${[step, ...work].map((shown) => html`<${Bar} key=${shown.id} step=${shown} span=${span} />`)}</div>
      <span class="number">${isOpen(step.status) && "≥ "}${duration(step.duration)}</span>
      ${hasCost && html`<span class="number cost clip">${(step.cost > 0 || step.unpriced_calls > 0) && spending(step)}</span>`}
    </summary>
    ${isOpened && html`<${Details} run=${run} step=${step} />`}
  </details>`;
}

function Details({ run, step }) {
  const isRecorded = step.status !== "running" && step.status !== "interrupted";
  const path = isRecorded ? `api/traces/${run.trace_id}/steps/${step.id}` : null;
  const { data, error } = useLive(path, {}, { isFinal: () => step.status !== "waiting" });
  const attributes = isRecorded ? { ...data, ...(error && { error: error.message }) } : { note: "The rest is recorded when a step ends." };
  if (attributes["error.type"]) attributes.error ??= WITHHELD;
  if (typeof attributes.cost === "number") attributes.cost = dollars(attributes.cost);
  const times = [["started at", step.start], ...Object.entries(step.phases)].map(([name, seconds]) => [name, duration(seconds)]);
  const rounded = (_, value) => (typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(10)) : value);
  const row = (kind) => ([name, value]) => html`<div key="${kind} ${name}" class=${isRecorded ? "steady" : null}>
    <dt>${name}</dt><dd>${typeof value === "string" ? value : JSON.stringify(value, rounded)}</dd>
  </div>`;
  return html`<dl class=${isRecorded ? "steady" : null}>${times.map(row("time"))}${Object.entries(attributes).map(row("fact"))}</dl>`;
}
