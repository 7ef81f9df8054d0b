// One run: what it cost, why it took as long as it did, and its waterfall.

import { useMemo, useRef } from "preact/hooks";
import { choose, link, listed, useDefault } from "./address.js";
import { count, duration, moment, percent, plural, ratio, spending, withoutOwner } from "./format.js";
import { useLive } from "./live.js";
import { PhaseBar, PhaseKey } from "./phases.js";
import { Approvals, Session } from "./session.js";
import { Empty, Facts, Failure, Status, html, isOpen } from "./ui.js";
import { StepLink, WITHHELD, Waterfall } from "./waterfall.js";

// By phase: what a run is doing in it, and what more can be said.
const CAUSES = {
  load: ["loading", () => "That happens on first use, once in a process."],
  queue: ["waiting in the engine's queue", () => "Other requests were ahead: raise its priority, or add a replica."],
  retry: ["retrying a hosted model", () => "The provider failed, or asked us to wait."],
  prefill: ["reading input", ({ usage }) => `The model read ${plural(usage.input_tokens, "token")}, ${percent(cacheHits(usage))} of them from the cache.`],
  decode: ["writing output", (run) => `The model wrote ${plural(run.usage.output_tokens, "token")}${run.tokens_per_pass ? `, ${ratio(run.tokens_per_pass)} a pass` : ""}.`],
  denoise: ["denoising"],
  encode: ["running an encoder"],
  model: ["waiting for a model's answer", () => "Like any hosted model, it does not say how it spent the time."],
  unfinished: ["in a model call that has given no answer"],
  approval: ["waiting for a person's approval"],
  fallback: ["escalating to the deep model"],
  other: ["code, tools and other work"],
};

const cacheHits = (usage) => usage.cached_tokens / (usage.input_tokens || 1);

export function RunView({ id, query, server }) {
  // A large run leaves out most steps, but never one that the link or the reader has opened.
  const linked = useRef(query.open);
  const options = { isFinal: (run) => run.is_final, more: () => ({ steps: query.open }) };
  const { data: run, error, isGone } = useLive(`api/runs/${encodeURIComponent(id)}`, { steps: linked.current }, options);
  // The address may have had only the start of the id, or the trace's.
  useDefault(run?.id !== id && run?.id, (whole) => choose({}, whole));
  const waterfall = useMemo(() => run && html`<${Waterfall} run=${run} query=${query} />`, [run, query]);
  if (isGone) {
    return html`<${Empty} title="This run is not in the store">
      Old runs are deleted to make room for new ones. If it has only just begun, it will appear here in a second or two.
    <//>`;
  }
  if (!run) return html`<div class="page">${error ? html`<${Failure} error=${error} />` : html`<p class="muted loading">Loading…</p>`}</div>`;

  const { usage } = run;
  const [tokens, isGoing] = [usage.input_tokens + usage.output_tokens, isOpen(run.status)];
  const atLeast = isGoing || run.unreported_calls > 0 ? "≥ " : "";
  const missing = listed(query.open).filter((step) => !run.steps.some(({ id }) => id === step));
  return html`<div class="page ${run.is_final ? "steady" : ""}">
    <div class="row">
      <h1>${run.name}</h1>
      <${Status} status=${run.status} />
      <span class="grow" />
      ${run.previous && html`<a class="small" href=${link("compare", null, { before: run.previous, after: run.id })}>Compare with the previous run</a>`}
      <span class="muted small">${moment(run.start)}</span>
      <code class="muted" title="Run id. Its trace is ${run.trace_id}.">${run.id}</code>
    </div>
    <${Failure} error=${error} />
    ${run.error && html`<p class="failure steady">${run.error}${run.error_message && `: ${run.error_message}`}</p>`}
    ${run.error && !run.error_message && html`<p class="muted small">${WITHHELD}</p>`}
    ${missing.length > 0 && html`<p class="warning">This link names ${plural(missing.length, "step")} that the run does not have.</p>`}
    ${run.status === "waiting" ? html`<${Approvals} run=${run} server=${server} />` : run.awaited && html`<${Awaiting} run=${run} />`}
    <${Facts} pairs=${[
      [run.status === "running" ? "So far" : "Duration", `${isGoing && run.status !== "running" ? "≥ " : ""}${duration(run.duration)}`],
      ["Steps", count(run.step_count)],
      run.failure_count && ["Failed steps", count(run.failure_count)],
      tokens && ["Tokens in", atLeast + count(usage.input_tokens)],
      tokens && ["Tokens out", atLeast + count(usage.output_tokens)],
      run.tokens_per_pass && ["Tokens per pass", ratio(run.tokens_per_pass)],
      run.batch_size && ["Batch occupancy", ratio(run.batch_size)],
      usage.input_tokens && ["Cache hits", percent(cacheHits(usage))],
      run.escalations && ["Escalations", count(run.escalations)],
      (usage.cost || usage.unpriced_calls) && ["Cost", (usage.cost ? atLeast : "") + spending(usage)],
    ]} />
    ${run.unreported_calls > 0 && html`<p class="muted small">
      Tokens and cost leave out ${plural(run.unreported_calls, "model call")} that gave no answer. A provider may still bill for that.
    </p>`}
    ${run.session && html`<${Session} run=${run} query=${query} />`}
    <${Explanation} run=${run} />
    ${waterfall}
  </div>`;
}

const Mention = ({ step }) => html`<${StepLink} id=${step.id}>${withoutOwner(step.name)}<//>${step.agent && html`, called by <b>${step.agent}</b>`}`;

function Awaiting({ run: { id, status, awaited } }) {
  const others = awaited.others > 0 && ` ${plural(awaited.others, "more step")} ${awaited.others > 1 ? "are" : "is"} open.`;
  const where = html`<${Mention} step=${awaited} />${awaited.agent ? "," : ""} for ${duration(awaited.duration)}.`;
  if (status === "interrupted") {
    return html`<p class="awaiting notice bad">Its process was killed or frozen. ${awaited.id === id ? "No step below it was open." : html`It had been in ${where}`}</p>`;
  }
  return html`<p class="awaiting notice accent">${awaited.id === id ? "It is running its own code, with no step open below it." : html`Waiting on ${where}${others}`}</p>`;
}

function Explanation({ run }) {
  const total = Object.values(run.phases).reduce((sum, seconds) => sum + seconds, 0);
  const causes = Object.entries(run.phases).filter(([, seconds]) => seconds > total / 1000);
  if (!causes.length) return null;
  const [worst, seconds] = causes.reduce((a, b) => (b[1] > a[1] ? b : a));
  const [activity, detail] = CAUSES[worst];
  const isGoing = isOpen(run.status);
  const ending = { timeout: "timed out", error: "failed", cancelled: "was cancelled", running: "is still open", interrupted: "never ended" }[run.culprit.status];
  return html`<section class="card stack">
    <div class="row">
      <h2 class="grow">${run.status === "waiting" ? "Where the time went before it paused" : isGoing ? "Where the time has gone so far" : "Where the time went"}</h2>
      <span class="muted small">${run.median && !isGoing ? `${(run.duration / run.median).toFixed(1)}× this agent's median of ${duration(run.median)}` : ""}</span>
    </div>
    <p class="verdict">
      <b>${percent(Math.min(seconds / total, 1))} of the critical path was ${activity}.</b>
      ${" "}The largest part was in <${Mention} step=${run.culprit} />${ending && `, and that step ${ending}`}. ${detail?.(run)}
    </p>
    <${PhaseBar} phases=${causes} />
    <div class="row legend">${causes.map(([phase, time]) => html`<${PhaseKey} key=${phase} phase=${phase}> <span class="muted">${duration(time)}</span><//>`)}</div>
  </section>`;
}
