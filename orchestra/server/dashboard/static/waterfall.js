// A run's steps on one time axis. A step opens to show all that was recorded of it.

import { get } from "./api.js";
import { badge, html, share, show, statusBadge } from "./dom.js";
import { count, duration, roundStep } from "./format.js";

const INDENT_PX = 13;
const DEEPEST_INDENT = 10;

export function waterfall(run, onInspect) {
  const span = run.steps.reduce((end, step) => Math.max(end, step.start + step.duration), 0);
  const tick = roundStep(span, 7);
  const ticks = Array.from({ length: Math.floor((0.97 * span) / tick) + 1 }, (_, index) =>
    html("span", { style: { left: share(index * tick, span) } }, duration(index * tick)),
  );
  const isCut = run.steps.length < run.step_count;
  return html(
    "section.card.waterfall",
    { style: { "--tick": share(tick, span) } },
    html(
      "div.row",
      {},
      html("h2.grow", {}, "Waterfall"),
      isCut && html("span.muted.small", {}, `Showing the ${count(run.steps.length)} steps that matter most, of ${count(run.step_count)}`),
      html("span.muted.small", {}, html("i.swatch.critical-key"), "Critical path"),
    ),
    html("div.ruler", {}, html("span", {}, "Step"), html("div.track", {}, ticks), html("span.number", {}, "Time")),
    run.steps.map((step, index) => lane(run, step, span, run.steps[index + 1]?.depth > step.depth, onInspect)),
  );
}

function lane(run, step, span, isParent, onInspect) {
  const place = (start, seconds) => ({ left: share(start, span), width: share(seconds, span) });
  const phases = Object.entries(step.phases);
  const bar = html(
    isParent && !phases.length ? "div.bar.parent" : "div.bar",
    { "data-cause": "other", style: place(step.start, step.duration) },
    phases.map(([cause, seconds]) => html("i", { "data-cause": cause, style: { width: share(seconds, step.duration) } })),
  );
  const label = html(
    "span.label",
    { style: { "padding-left": `${INDENT_PX * Math.min(step.depth, DEEPEST_INDENT)}px` } },
    html("span.clip", {}, step.name),
    step.status !== "ok" && statusBadge(step.status),
    step.rung && badge(String(step.rung)),
  );
  const title = [step.name, ...phases.map(([cause, seconds]) => `${cause} ${duration(seconds)}`)].join("\n");
  const details = html("dl");
  const inspect = async ({ target }) => {
    if (!target.open) return;
    onInspect();
    const attributes = await get(`api/traces/${run.trace_id}/steps/${step.id}`).catch((error) => ({ error: error.message }));
    const times = [["started at", step.start], ...phases].map(([name, seconds]) => [name, duration(seconds)]);
    const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
    show(details, [...times, ...Object.entries(attributes)].map(([name, value]) => [html("dt", {}, name), html("dd", {}, text(value))]));
  };
  return html(
    step.critical ? "details.step.critical" : "details.step",
    { ontoggle: inspect },
    html("summary.lane", { title }, label, html("div.track", {}, bar), html("span.number", {}, duration(step.duration))),
    details,
  );
}
