// A run's steps on one time axis. A step opens to show all that was recorded of it.

import { get } from "./api.js";
import { badge, html, share, show, statusBadge } from "./dom.js";
import { count, duration, roundStep, withoutOwner } from "./format.js";
import { PHASE_NAMES, phaseKey } from "./phases.js";

const INDENT_PX = 14;
const DEEPEST_INDENT = 10;
const MOST_UNFOLDED = 16; // in a larger run, what is off the critical path starts folded

export const WITHHELD =
  "The error's message was not recorded, since it may quote users' text. To record it, pass capture_content=True to Orchestra, or set OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT=SPAN_ONLY.";

/** `view` remembers what was opened and folded, so that a live run can be drawn again. */
export function waterfall(run, view) {
  const span = run.steps.reduce((end, step) => Math.max(end, step.start + step.duration), 0);
  const tick = roundStep(span, 7);
  const ticks = Array.from({ length: Math.floor((0.97 * span) / tick) + 1 }, (_, index) =>
    html("span", { style: { left: share(index * tick, span) } }, duration(index * tick)),
  );
  const seen = Object.keys(PHASE_NAMES).filter((phase) => run.steps.some((step) => step.phases[phase] > span / 200));
  const isCut = run.steps.length < run.step_count;
  return html(
    "section.card.waterfall",
    { style: { "--tick": share(tick, span) } },
    html(
      "div.row",
      {},
      html("h2.grow", {}, "Waterfall"),
      isCut && html("span.muted.small", {}, `Showing the ${count(run.steps.length)} steps that matter most, of ${count(run.step_count)}`),
      html("span.row.muted.small", {}, seen.map((phase) => phaseKey(phase)), html("span", {}, html("i.swatch.critical-key"), "Critical path")),
    ),
    html("div.ruler", {}, html("span", {}, "Step"), html("div.track", {}, ticks), html("span.number", {}, "Time")),
    branch(run, nest(run.steps), span, view),
  );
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

/** A step's lane and those below it. A folded lane shows their work in place. */
function branch(run, step, span, view) {
  const track = html("div.track");
  const children = html("div");
  const toggle = html("button.fold", { "aria-label": `Steps of ${step.name}`, onclick: refold });

  function fold(isFolded) {
    toggle.ariaExpanded = !isFolded;
    children.hidden = isFolded;
    if (!isFolded && !children.firstChild) show(children, step.children.map((child) => branch(run, child, span, view)));
    const work = isFolded ? step.below.filter((inner) => Object.keys(inner.phases).length) : [];
    show(track, [step, ...work].map((shown) => bar(shown, span)));
  }

  function refold(event) {
    event.preventDefault(); // or the lane opens too
    view.onInspect();
    view.folded.set(step.id, !children.hidden);
    fold(!children.hidden);
  }

  const hasFailure = step.below.some(({ status }) => status === "error" || status === "timeout");
  fold(view.folded.get(step.id) ?? (run.steps.length > MOST_UNFOLDED && !step.critical && !hasFailure));
  return [lane(run, step, step.children.length ? toggle : html("span.fold"), track, view), children];
}

function bar(step, span) {
  const phases = Object.entries(step.phases);
  return html(
    step.children.length && !phases.length ? "div.bar.parent" : "div.bar",
    { "data-cause": "other", "data-status": step.status, style: { left: share(step.start, span), width: share(step.duration, span) } },
    phases.map(([phase, seconds]) => html("i", { "data-cause": phase, style: { width: share(seconds, step.duration) } })),
  );
}

function lane(run, step, toggle, track, view) {
  const phases = Object.entries(step.phases);
  const label = html(
    "span.label",
    { style: { "padding-left": `${INDENT_PX * Math.min(step.depth, DEEPEST_INDENT)}px` } },
    toggle,
    html("span.clip", {}, withoutOwner(step.name)),
    step.status !== "ok" && statusBadge(step.status),
    step.id === run.awaited?.id && badge("waited on", "warn"),
    step.rung && badge(String(step.rung)),
  );
  const title = [step.name, ...phases.map(([phase, seconds]) => `${phase} ${duration(seconds)}`)].join("\n");
  const details = view.opened.get(step.id) ?? html("dl");
  const inspect = async ({ target }) => {
    if (!target.open) return view.opened.delete(step.id);
    view.opened.set(step.id, details);
    view.onInspect();
    const isOpen = step.status === "running" || step.status === "interrupted";
    const attributes = isOpen ? { note: "The rest is recorded when a step ends." } : await get(`api/traces/${run.trace_id}/steps/${step.id}`).catch((error) => ({ error: error.message }));
    if (attributes["error.type"]) attributes.error ??= WITHHELD;
    const times = [["started at", step.start], ...phases].map(([name, seconds]) => [name, duration(seconds)]);
    const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
    const rows = [...times, ...Object.entries(attributes)].map(([name, value]) => [name, text(value)]);
    show(details, rows.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  };
  return html(
    step.critical ? "details.step.critical" : "details.step",
    { ontoggle: inspect, open: view.opened.has(step.id) },
    html("summary.lane", { title }, label, track, html("span.number", {}, duration(step.duration))),
    details,
  );
}
