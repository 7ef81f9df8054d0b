// The chores that `orchestra takeover` is learning or answering, and the audits that differed.

import { choose, link, useDefault } from "./address.js";
import { exactly } from "./api.js";
import { Chart, Key } from "./charts.js";
import { NONE, count, dollars, duration, moment, percent, plural } from "./format.js";
import { useLive } from "./live.js";
import { PeriodPicker, periodOf } from "./period.js";
import { Badge, Empty, Failure, LongText, Table, Tile, html } from "./ui.js";

const STAGES = {
  recording: ["plain", "Calls are forwarded, and the provider's answers are kept."],
  teaching: ["accent", "A skill is being taught on the recorded calls."],
  shadow: ["warn", "A skill is tried on new calls, and answers none."],
  live: ["good", "It answers where it is sure, and forwards the rest."],
};
const EVERY = { every: 2000 }; // the takeover writes no traces, so nothing else tells of a change
const COMMAND = "orchestra takeover --upstream https://api.openai.com\n\norchestra trace ui --state DIR  # if it was given --state DIR";

export function ChoresPage({ argument: id, query }) {
  const { data, error } = useLive("api/chores", {}, EVERY);
  const first = id ? null : data?.chores[0]?.id;
  useDefault(first, (id) => choose({}, id));
  const row = (chore) => ({
    key: chore.id,
    isCurrent: chore.id === id,
    cells: [
      html`<a class="clip steady" href=${link("chores", chore.id, query)} title=${chore.instructions}>${titleOf(chore)}</a><span class="muted small">${chore.model}</span>`,
      html`<${Stage} chore=${chore} />`,
      count(chore.calls),
      percent(chore.share_answered),
      html`<span class=${isInDoubt(chore) ? "lost" : null}>
        ${chore.audited ? percent(chore.disagreement) : "no audits"}
        ${isInDoubt(chore) && chore.recent.audited < chore.audited && `, lately ${percent(chore.recent.differed / chore.recent.audited)}`}
      </span>`,
      percent(chore.error_rate),
      moneySaved(chore),
      timeSaved(chore),
    ],
  });
  return html`<div class="page">
    <h1>Chores</h1>
    <${Failure} error=${error} />
    ${data && (data.chores.length
      ? html`<section class="card savings-list chore-list">
          <${Table} names=${2} headings=${["Chore", "Stage", "Calls", "Answered here", "Disagreement", "Bound", "Money saved", "Time saved"]} rows=${data.chores.map(row)} />
        </section>`
      : html`<${Empty} title="No chores yet" command=${COMMAND}>
          A chore is a call that an app makes again and again, which Orchestra learns to answer itself. This dashboard looks for them in <code>${data.folder}</code>.
        <//>`)}
    ${id && html`<${Chore} key=${id} id=${id} query=${query} />`}
  </div>`;
}

const titleOf = ({ instructions, id }) => instructions.replace(/\s+/g, " ").slice(0, 120) || id;
const isOver = ({ audited, differed }, bound) => bound !== null && differed > bound * audited;
const isInDoubt = (chore) => isOver(chore, chore.error_rate) || isOver(chore.recent, chore.error_rate);
const moneySaved = ({ answered, dollars_saved }) => (!answered ? NONE : dollars_saved === null ? "unknown" : `≈ ${dollars(dollars_saved)}`);
const timeSaved = ({ answered, seconds_saved }) => (answered ? `≈ ${duration(seconds_saved)}` : NONE);

const Stage = ({ chore: { stage, paused } }) => html`<span class="row">
  <${Badge} tone=${paused ? "plain" : STAGES[stage][0]} title=${STAGES[stage][1]}>${stage}<//>${paused && html`<${Badge} tone="warn">paused<//>`}
</span>`;

/** A tone and a sentence. A few audits that agree do not show that the bound holds. */
function standing(chore) {
  const { audited, differed, error_rate, highest_rate, recent } = chore;
  if (!audited) return ["", error_rate === null ? "no skill to audit yet" : `no audits yet of its bound of ${percent(error_rate)}`];
  const tally = `${count(differed)} of ${plural(audited, "audit")} differed`;
  if (isOver(chore, error_rate)) return ["bad", `${tally}: above its bound of ${percent(error_rate)}`];
  if (isOver(recent, error_rate)) return ["warn", `${tally}, but ${count(recent.differed)} of the latest ${count(recent.audited)}: above its bound of ${percent(error_rate)}`];
  if (highest_rate <= error_rate) return [chore.stage === "live" ? "good" : "", `${tally}: within its bound of ${percent(error_rate)}`];
  return ["", `${tally}: too few audits to confirm its bound of ${percent(error_rate)}, as it could be up to ${percent(Math.ceil(1000 * highest_rate) / 1000)}`];
}

function Chore({ id, query }) {
  const { data: chore, error, isGone } = useLive(`api/chores/${encodeURIComponent(id)}`, periodOf(query), EVERY);
  if (isGone) {
    return html`<section class="card"><${Empty} title="This chore is gone">
      There is no chore <code>${id}</code>. It was forgotten, or it expired after getting no calls.
    <//></section>`;
  }
  if (!chore) return html`<${Failure} error=${error} />`;
  const [tone, audits] = standing(chore);
  return html`
    <section class="card stack chore">
      <div class="row"><h2>Chore ${chore.id}</h2><${Stage} chore=${chore} /><span class="grow" /><span class="muted small">last called ${moment(chore.seen_at)}</span></div>
      <${Failure} error=${error} />
      <p>${chore.paused ? "It is paused, so its calls are only relayed." : STAGES[chore.stage][1]} <span class="muted">${chore.note}</span></p>
      ${chore.instructions && html`<div class="message"><${LongText} text=${chore.instructions} /></div>`}
    </section>
    <div class="tiles">
      <${Tile} title="Answered here" value=${percent(chore.share_answered)} note="${count(chore.answered)} of all its ${plural(chore.calls, "call")}" />
      <${Tile} title="Disagreement" tone=${tone} value=${percent(chore.disagreement)} note=${audits} />
      <${Tile} title="Money saved" value=${moneySaved(chore)} note=${chore.dollars_saved === null ? "the model's price is not known" : "at the mean list price of its forwarded calls"} />
      <${Tile} title="Time saved" value=${timeSaved(chore)} note="against the provider's mean latency" />
    </div>
    <div class="row"><h2 class="grow">Over time</h2><${PeriodPicker} query=${query} all="Since it began" onChange=${(changes) => choose(changes)} /></div>
    ${chore.series.some(Boolean) ? html`<${History} chore=${chore} />` : html`<${Empty} title="No calls in this period">Choose a longer one.<//>`}
    <${Disagreements} chore=${chore} />`;
}

function History({ chore: { times, series, error_rate, dollars_saved } }) {
  const column = (read) => series.map((bucket) => bucket && read(bucket));
  const describe = (read) => (index) => series[index] && read(series[index]);
  const calls = (bucket) => bucket.answered + bucket.forwarded;
  const total = (name) => {
    let sum = 0;
    return series.map((bucket, index) => (series.slice(0, index + 1).some(Boolean) ? (sum += bucket?.[name] ?? 0) : null));
  };
  const saving = (title, name, format) => {
    const values = total(name);
    return html`<section class="card stack"><h2>${title}</h2>
      <${Chart} label=${title} times=${times} format=${format} lines=${[{ tone: "good", values }]} describe=${(index) => values[index] !== null && `≈ ${format(values[index])}`} />
    </section>`;
  };
  const stages = [...new Set(column((bucket) => bucket.stage).filter(Boolean))];
  return html`<div class="pair">
    <section class="card stack">
      <div class="row"><h2 class="grow whole">Share answered here</h2><span class="row muted small">${stages.map((stage) => html`<${Key} key=${stage} tone=${stage}>${stage}<//>`)}</span></div>
      <${Chart} label="The share of calls answered here" times=${times} format=${percent} top=${1}
        lines=${[{ tone: "first", values: column((bucket) => bucket.answered / (calls(bucket) || 1)) }]}
        describe=${describe((bucket) => `${count(bucket.answered)} of ${plural(calls(bucket), "call")} answered here`)} />
      <div class="stages" role="img" aria-label="Its stage over time">${series.map((bucket, index) => html`<i data-tone=${bucket?.stage} title=${bucket?.stage && `${moment(times[index])}: ${bucket.stage}`} />`)}</div>
    </section>
    <section class="card stack">
      <div class="row"><h2 class="grow whole">Audits that differed</h2>${error_rate !== null && html`<span class="muted small"><${Key} tone="bad">bound of ${percent(error_rate)}<//></span>`}</div>
      <${Chart} label="The share of audits that differed" times=${times} format=${percent} bound=${error_rate} top=${0.05}
        lines=${[{ tone: "second", values: column((bucket) => (bucket.audited ? bucket.differed / bucket.audited : null)) }]}
        describe=${describe((bucket) => `${count(bucket.differed)} of ${plural(bucket.audited, "audit")} differed`)} />
    </section>
    ${dollars_saved !== null && saving("Money saved so far, estimated", "dollars_saved", dollars)}
    ${saving("Time saved so far, estimated", "seconds_saved", duration)}
  </div>`;
}

function Disagreements({ chore: { disagreements, differed, audited } }) {
  const kept = disagreements.length < differed ? `The latest ${count(disagreements.length)} of ${count(differed)}. The rest have been deleted.` : null;
  return html`<section class="card stack disagreements">
    <div class="row"><h2 class="grow whole">Where the skill and the provider differed</h2><span class="muted small">${kept}</span></div>
    ${!differed && html`<p class="muted">${audited ? `None of its ${plural(audited, "audit")} differed.` : "No answer has been audited yet."}</p>`}
    ${disagreements.map(({ id, at, text, answer, local_answer }) => html`<div key=${id} class="audit steady">
      <div class="message"><b class="small">The text</b> <span class="muted small">${moment(at)}</span><${LongText} text=${text} /></div>
      <${Answer} title="The skill" answer=${local_answer} other=${answer} />
      <${Answer} title="The provider" answer=${answer} other=${local_answer} />
    </div>`)}
  </section>`;
}

/** The values in an answer's JSON, by their paths. */
function leaves(answer) {
  const walk = (value, path) => {
    const isBranch = value && typeof value === "object" && !JSON.isRawJSON?.(value) && Object.keys(value).length;
    return isBranch ? Object.keys(value).sort().flatMap((key) => walk(value[key], path ? `${path}.${key}` : key)) : [[path, JSON.stringify(value)]];
  };
  return new Map(answer === null ? [] : walk(JSON.parse(answer, exactly), ""));
}

function Answer({ title, answer, other }) {
  const theirs = leaves(other);
  const line = ([path, value]) => html`<div>${path && html`<span class="muted">${path}: </span>`}${theirs.get(path) === value ? value : html`<mark>${value}</mark>`}</div>`;
  return html`<div class="message">
    <b class="small">${title}</b>
    ${answer === null ? html`<p class="muted">It gave no usable answer, such as a refusal or words in place of a tool call.</p>` : html`<pre>${[...leaves(answer)].map(line)}</pre>`}
  </div>`;
}
