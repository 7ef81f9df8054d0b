// Two runs, or two periods of one pipeline: what changed in all, and which steps caused it.

import { choose, link, pick, useDefault } from "./address.js";
import { change, findings, flags, isUp } from "./findings.js";
import { NONE, count, duration, mean, moment, percent, plural, signed, spending, withoutOwner } from "./format.js";
import { useLive } from "./live.js";
import { MomentInput, PERIODS } from "./period.js";
import { NoRuns } from "./runs.js";
import { Badge, Empty, Failure, Field, Select, Status, Table, Tile, html, share } from "./ui.js";

const MODES = [["", "Two periods"], ["runs", "Two runs"]];
const CLEARED = { before: null, after: null, pipeline: null, at: null, seconds: null };

export function ComparePage({ query, server }) {
  const isOfRuns = Boolean(query.before || query.after || query.mode);
  const asked = isOfRuns ? pick(query, "before", "after") : pick(query, "pipeline", "at", "seconds");
  const { data, error, isCurrent } = useLive(isOfRuns && !query.before && !query.after ? null : "api/comparison", asked);
  const shown = isCurrent ? data : null;

  const chosen = !isOfRuns && !(query.pipeline && query.at && query.seconds) ? shown?.chosen : null;
  useDefault(chosen, choose);

  function switchMode(mode) {
    const latest = mode ? { before: data?.before.latest, after: data?.after.latest } : { pipeline: data?.after.run?.name };
    choose({ ...CLEARED, mode, ...latest });
  }

  const runField = (name) => html`<${Field} placeholder="id of the run ${name}" aria-label="Run ${name}" size="18" maxlength="32"
    value=${query[name]} onValue=${(id) => choose({ mode: "runs", [name]: id.trim() || null })} />`;
  const names = [...new Set([...Object.keys(data?.pipelines ?? {}), query.pipeline].filter(Boolean))].sort();
  const lengths = PERIODS.map(([seconds, name]) => [seconds, `The ${name} before and after`]);
  if (query.seconds && !lengths.some(([value]) => String(value) === query.seconds)) lengths.push([query.seconds, `The ${query.seconds} s before and after`]);
  return html`<div class="page">
    <h1>Compare</h1>
    <div class="row choices">
      <${Select} label="What to compare" options=${MODES} value=${isOfRuns ? "runs" : ""} onValue=${switchMode} />
      ${isOfRuns ? html`${runField("before")}${runField("after")}` : names.length > 0 && html`
        <${Select} label="Pipeline" options=${names.map((name) => [name, name])} value=${query.pipeline} onValue=${(pipeline) => choose({ ...CLEARED, pipeline })} />
        <${Select} label="Period" options=${lengths} value=${query.seconds} onValue=${(seconds) => choose({ seconds })} />
        <${MomentInput} label="Split at" value=${query.at} onValue=${(at) => at && choose({ at })} />`}
    </div>
    <${Failure} error=${isCurrent && error} />
    <div class="stack wide" aria-busy=${!isCurrent}>
      ${isOfRuns && !(query.before && query.after)
        ? html`<${Empty} title="Give two runs">Paste their ids, or open a run and follow “Compare with the previous run”.<//>`
        : data && (data.verdicts ? html`<${Comparison} comparison=${data} />` : html`<${Nothing} comparison=${data} server=${server} />`)}
    </div>
  </div>`;
}

function Nothing({ comparison: { before, after, chosen, pipelines, in_progress }, server }) {
  if (chosen === null) return html`<${NoRuns} server=${server} />`;
  if (!chosen) {
    const which = before.runs ? "The later run is" : after.runs ? "The earlier run is" : "These runs are";
    return html`<${Empty} title="${which} not in the store">Check the id. Old runs are deleted to make room for new ones.<//>`;
  }
  const stored = Object.hasOwn(pipelines, chosen.pipeline) ? pipelines[chosen.pipeline] : 0;
  if (stored === 1) return html`<${Empty} title="${chosen.pipeline} has only one run so far">Run it again, or choose another pipeline.<//>`;
  return html`<${Empty} title="One side has no runs">
    The store has ${plural(before.runs, "run")} of ${chosen.pipeline} in the period before, and ${count(after.runs)} in the period after
    ${in_progress ? `, with ${count(in_progress)} in progress` : ""}. Old runs are deleted to make room for new ones.${" "}
    <a href=${link("compare", null, { pipeline: stored ? chosen.pipeline : null })}>Compare the latest runs</a>
  <//>`;
}

function Comparison({ comparison }) {
  const { before, after, verdicts, steps, step_count, chosen, in_progress } = comparison;
  const tone = (verdict) => ({ worse: "bad", unclear: "warn", better: after.statuses.ok === after.runs ? "good" : "" })[verdict];
  const atLeast = (side) => (side.statuses.running || side.statuses.interrupted || side.statuses.waiting ? "≥ " : "");
  const both = (format) => `${format(before)} → ${format(after)}`;
  function note(figure) {
    const [moved, words] = [after[figure] - before[figure], change(before[figure], after[figure])];
    if (verdicts[figure] !== "same" || !moved) return words;
    // A few milliseconds may be a large share of a short run.
    return `${words}${figure === "time" ? ` (${signed(duration)(moved)})` : ""}, within noise`;
  }
  const each = after.run && before.run ? "" : " a run";
  const isUnpriced = before.unpriced_calls + after.unpriced_calls > 0;
  const isBilled = isUnpriced || before.cost + after.cost > 0;
  const sampled = [before, after].some((side) => side.read < side.runs);
  return html`
    <div class="findings stack">${findings(comparison).map(([tone, headline, detail], index) => html`
      <p key=${index} class="verdict notice ${tone}"><b>${headline}</b> ${detail}</p>`)}
    </div>
    <div class="tiles broad">
      <${Tile} title="Time${each}" tone=${tone(verdicts.time)} value=${both((side) => atLeast(side) + duration(side.time))} note=${atLeast(after) ? "so far" : note("time")} />
      <${Tile} title="Cost${each}" tone=${isUnpriced && !isUp(verdicts.cost) ? "" : tone(verdicts.cost)} value=${both((side) => (side.cost || (isBilled && !side.unpriced_calls) ? atLeast(side) : "") + spending(side))}
        note=${isUnpriced ? "some calls have no known price" : atLeast(after) ? "so far" : note("cost")} />
      <${Tile} title="Failed runs" tone=${tone(verdicts.failures)} value=${both((side) => `${count(side.failed)} of ${count(side.runs)}`)} note=${both((side) => percent(side.failed / side.runs))} />
    </div>
    <div class="pair">
      <${Side} title="Before" side=${before} period=${chosen && { pipeline: chosen.pipeline, since: chosen.at - chosen.seconds, until: chosen.at }} />
      <${Side} title="After" side=${after} period=${chosen && { pipeline: chosen.pipeline, since: chosen.at, until: chosen.at + chosen.seconds }} />
    </div>
    <section class="card stack steps">
      <h2>Steps, by their own share of the change</h2>
      <${Table} headings=${["Step", "Share of the change", "Own time", `Calls${each}`, "p50 of a call", `Cost${each}`, "Failed calls"]} rows=${steps.map((step) => row(step, after))} />
      <p class="muted small">
        Own time is what a step spent on the critical path, less the steps that it waited for. So the steps' own times add up to the run's.
        ${sampled && ` They come from an even sample of ${count(before.read)} and ${plural(after.read, "run")}.`}
        ${steps.length < step_count && ` These are the first ${count(steps.length)} of ${plural(step_count, "step")}.`}
        ${in_progress > 0 && ` Left out: ${plural(in_progress, "run")} in progress, and no slower so far than the earlier ones.`}
      </p>
    </section>`;
}

const RunLine = ({ run }) => html`<p class="row">
  <a href=${link("runs", run.id)}>${run.name} <code>${run.id.slice(0, 8)}</code></a>
  <${Status} status=${run.status} />
  <span class="muted small">${moment(run.start)}</span>
</p>`;

function Side({ title, side, period }) {
  const clock = { dated: true };
  return html`<section class="card stack side">
    <div class="row"><h2>${title}</h2>${period && html`<span class="muted small">${moment(period.since, clock)} to ${moment(period.until, clock)}</span>`}</div>
    ${period && html`<p class="row">
      <a href=${link("runs", null, period)}>${plural(side.runs, "run")} of ${period.pipeline}</a>
      ${side.failed > 0 && html`<a href=${link("runs", null, { ...period, only: "failed" })}>${count(side.failed)} failed</a>`}
    </p>`}
    ${(side.run ? [side.run] : side.troubled).map((run) => html`<${RunLine} key=${run.id} run=${run} />`)}
  </section>`;
}

function row(step, side) {
  const { before, after } = step;
  const pair = (format, isShown) => (isShown ? [before, after].map((figures) => (figures.calls ? format(figures) : NONE)).join(" → ") : "");
  const part = (figure, own, format) => {
    const [size, moved] = [step[`${figure}_share`], after[own] - before[own]];
    return size >= 0.005 && html`<span class="part ${moved > 0 ? "up" : "down"}" title=${signed(format)(moved)}>
      <span class="meter"><i style=${{ width: share(size, 1) }} /></span>${percent(size)} of ${moved < 0 && "the fall in "}${figure}
    </span>`;
  };
  const open = (figures) => (figures.running + figures.waiting + figures.interrupted > 0 ? "≥ " : "");
  return {
    key: step.key,
    cells: [
      html`<span class="row"><span class="name steady">${withoutOwner(step.name)}</span>${flags(step, side).map(([text, tone]) => html`<${Badge} key=${text} tone=${tone}>${text}<//>`)}</span>`,
      [part("time", "own_time", duration), part("cost", "cost", (cost) => spending({ cost }))],
      pair((figures) => open(figures) + duration(figures.own_time), before.own_time || after.own_time),
      pair((figures) => mean(figures.calls), true),
      pair((figures) => (figures.p50 === null && open(figures) ? "not ended" : duration(figures.p50)), true),
      pair(spending, [before, after].some((figures) => figures.cost || figures.unpriced_calls)),
      pair((figures) => `${count(figures.failures)} of ${count(figures.count)}`, before.failures || after.failures),
    ],
  };
}
