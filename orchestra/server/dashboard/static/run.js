// One run: what it cost, why it took as long as it did, and its waterfall.

import { link } from "./address.js";
import { facts, html, statusBadge } from "./dom.js";
import { count, dollars, duration, moment, percent, plural, ratio, withoutOwner } from "./format.js";
import { phaseBar, phaseKey } from "./phases.js";
import { WITHHELD, waterfall } from "./waterfall.js";

const spentIn = (run) => `The largest part was in ${withoutOwner(run.culprit)}.`;
// By phase: what a run is doing in it, and what more can be said.
const CAUSES = {
  load: ["loading", () => "That happens on first use, once in a process."],
  queue: ["waiting in the engine's queue", () => "Other requests were ahead: raise its priority, or add a replica."],
  retry: ["retrying a hosted model", () => "The provider failed, or asked us to wait."],
  prefill: ["reading input", ({ usage, ...run }) =>
    run.culprit.startsWith("embed ") ? spentIn(run) : `The model read ${plural(usage.input_tokens, "token")}, ${percent(cacheHits(usage))} of them from the cache.`],
  denoise: ["writing output", (run) =>
    `The model wrote ${plural(run.usage.output_tokens, "token")}${run.tokens_per_pass ? `, ${ratio(run.tokens_per_pass)} a pass` : ""}.`],
  fallback: ["escalating to the deep model", spentIn],
  other: ["code, tools and other work", spentIn],
};

const cacheHits = (usage) => usage.cached_tokens / (usage.input_tokens || 1);

export function runView(run, view) {
  const { usage } = run;
  const tokens = usage.input_tokens + usage.output_tokens;
  return html(
    "div.page",
    {},
    html(
      "div.row",
      {},
      html("h1", {}, run.name),
      statusBadge(run.status),
      html("span.grow"),
      run.previous && html("a.small", { href: link("compare", null, { before: run.previous, after: run.id }) }, "Compare with the previous run"),
      html("span.muted.small", {}, moment(run.start)),
      html("code.muted", { title: `Run id. Its trace is ${run.trace_id}.` }, run.id),
    ),
    run.error && html("p.failure", {}, run.error, run.error_message && `: ${run.error_message}`),
    run.error && !run.error_message && html("p.muted.small", {}, WITHHELD),
    run.awaited && html("p.awaiting", {}, awaiting(run)),
    facts([
      [run.awaited ? "So far" : "Duration", duration(run.duration)],
      ["Steps", count(run.step_count)],
      run.failure_count && ["Failed steps", count(run.failure_count)],
      tokens && ["Tokens in", count(usage.input_tokens)],
      tokens && ["Tokens out", count(usage.output_tokens)],
      run.tokens_per_pass && ["Tokens per pass", ratio(run.tokens_per_pass)],
      run.batch_size && ["Batch occupancy", ratio(run.batch_size)],
      usage.input_tokens && ["Cache hits", percent(cacheHits(usage))],
      run.escalations && ["Escalations", count(run.escalations)],
      usage.cost && ["Cost", dollars(usage.cost)],
    ]),
    explanation(run),
    waterfall(run, view),
  );
}

function awaiting({ status, awaited }) {
  const step = html("b", {}, withoutOwner(awaited.name));
  if (status === "interrupted") return ["Its process was killed or frozen. It had been in ", step, ` for ${duration(awaited.duration)}.`];
  return ["Waiting on ", step, ` for ${duration(awaited.duration)}.`];
}

function explanation(run) {
  const total = Object.values(run.phases).reduce((sum, seconds) => sum + seconds, 0);
  const causes = Object.entries(run.phases).filter(([, seconds]) => seconds > total / 1000);
  if (!causes.length) return null;
  const [worst, seconds] = causes.reduce((a, b) => (b[1] > a[1] ? b : a));
  const [activity, detail] = CAUSES[worst];
  const key = ([cause, time]) => phaseKey(cause, " ", html("span.muted", {}, duration(time)));
  const usual = run.median && !run.awaited && `${(run.duration / run.median).toFixed(1)}× this agent's median of ${duration(run.median)}`;
  return html(
    "section.card.stack",
    {},
    html("div.row", {}, html("h2.grow", {}, "Where the time went"), html("span.muted.small", {}, usual)),
    html("p.verdict", {}, html("b", {}, `${percent(seconds / total)} of the critical path was ${activity}. `), detail(run)),
    phaseBar(causes),
    html("div.row.legend", {}, causes.map(key)),
  );
}
