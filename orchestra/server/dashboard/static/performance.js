// The engine's figures and each agent's latency, over time.

import { choose, link, pick } from "./address.js";
import { Chart, Key, SparkBars } from "./charts.js";
import { NONE, count, dollars, duration, percent, plural, ratio, spending } from "./format.js";
import { useLive, useSteadyOrder } from "./live.js";
import { PeriodPicker, periodOf } from "./period.js";
import { NoRuns } from "./runs.js";
import { Badge, Empty, Failure, Field, Table, Tile, html } from "./ui.js";

const MOST_AGENTS = 1000;

export function PerformancePage({ query, server }) {
  const period = periodOf(query);
  const { data, error, isCurrent, url } = useLive("api/performance", { ...period, ...pick(query, "search", "limit") });
  const agents = useSteadyOrder(data?.agents ?? [], (agent) => agent.name, url);
  const none = Object.keys(period).length ? html`<${Empty} title="No runs in this period">Choose a longer one.<//>` : html`<${NoRuns} server=${server} />`;
  return html`<div class="page" aria-busy=${!isCurrent}>
    <div class="row"><h1 class="grow">Performance</h1><${PeriodPicker} query=${query} all="All stored runs" onChange=${(changes) => choose(changes)} /></div>
    <${Failure} error=${error} />
    ${data && (!data.agent_count && !data.totals.runs ? none : html`
      <${Totals} ...${data} period=${period} />
      ${data.checked.length > 0 && html`<${LocalShares} chores=${data.checked} />`}
      <div class="row">
        <h2>Latency by agent</h2>
        <span class="muted grow">${agents.length < data.agent_count && `${count(agents.length)} of ${count(data.agent_count)}`}</span>
        <${Field} type="search" placeholder="Find an agent" aria-label="Find an agent" maxlength="200" value=${query.search} onValue=${(text) => choose({ search: text || null })} />
      </div>
      <div class="charts">${agents.map((agent) => html`<${AgentCard} key=${agent.name} agent=${agent} times=${data.times} period=${period} />`)}</div>
      ${!data.match_count && html`<${Empty} title="No agent has such a name">Try a part of it.<//>`}
      ${agents.length < Math.min(data.match_count, MOST_AGENTS) && html`
        <button class="more" onClick=${() => choose({ limit: Math.min(2 * agents.length, MOST_AGENTS) })}>Show more agents</button>`}`)}
  </div>`;
}

function Totals({ totals, series, times, period }) {
  const runs = (only, text) => html`<a href=${link("runs", null, { ...period, only })}>${count(totals[only])} ${text}</a>`;
  const tile = (name, title, format, note, value = format(totals[name])) => html`<${Tile} title=${title} value=${value} note=${note}>
    <${SparkBars} values=${series.map((bucket) => bucket[name])} times=${times} format=${format} />
  <//>`;
  return html`<div class="tiles">
    ${tile("runs", "Runs", count, html`${runs("failed", "failed")}, ${runs("running", "running")}${totals.waiting > 0 && html`, ${runs("waiting", "waiting")}`}`)}
    ${tile("tokens_per_pass", "Tokens per pass", ratio, "1.00 is plain decoding")}
    ${tile("batch_size", "Batch occupancy", ratio, "requests sharing a pass")}
    ${tile("cache_hits", "Cache hits", percent, "of prompt tokens")}
    ${tile("escalations", "Escalations", count, "to the deep model")}
    ${tile("cost", "Cost", dollars, totals.unpriced_calls ? `${plural(totals.unpriced_calls, "call")} of unknown price` : "of hosted models", spending(totals))}
  </div>`;
}

function LocalShares({ chores }) {
  const about = (value, format) => (value === null ? "unknown" : `≈ ${format(value)}`);
  const row = (chore) => ({
    key: chore.name,
    cells: [
      chore.name,
      count(chore.calls),
      percent(chore.local / chore.calls),
      about(chore.cost, dollars),
      about(chore.seconds, duration),
      chore.audits ? `${count(chore.differed)} of ${count(chore.audits)}` : NONE,
    ],
  });
  return html`<section class="card stack local">
    <h2>Answered locally</h2>
    <${Table} headings=${["Checked chore", "Calls", "Verified without the deep model", "Cost saved", "Time saved", "Audits that differed"]} rows=${chores.map(row)} />
    <p class="muted small">Savings are estimates: each such answer is priced at the mean of that chore's latest escalations.</p>
  </section>`;
}

function AgentCard({ agent, times, period }) {
  const column = (name) => agent.series.map((point) => point?.[name] ?? null);
  const runs = (choices) => link("runs", null, { agent: agent.name, ...period, ...choices });
  const notes = ({ failures, interrupted, running }) =>
    [failures && `${count(failures)} failed`, interrupted && `${count(interrupted)} of them killed`, running && `${count(running)} running`].filter(Boolean);
  const describe = (index) => {
    const point = agent.series[index];
    return point && [plural(point.calls, "call"), ...notes(point), `p50 ${duration(point.p50)}`, `p95 ${duration(point.p95)}`].join("\n");
  };
  return html`<section class="card stack agent">
    <div class="row">
      <h2 class="grow">${agent.name}</h2>
      ${agent.failures > 0 && html`<a href=${runs({})}><${Badge} tone="bad">${count(agent.failures)} failed<//></a>`}
      ${agent.running > 0 && html`<a href=${runs({ only: "running" })}><${Badge} tone="accent">${count(agent.running)} running<//></a>`}
      ${agent.waiting > 0 && html`<a href=${runs({ only: "waiting" })}><${Badge} tone="warn">${count(agent.waiting)} waiting<//></a>`}
      <span class="muted small">${plural(agent.calls, "call")}</span>
    </div>
    <div class="row">
      <${Key} tone="first"><span class="muted">p50</span> <b>${duration(agent.p50)}</b><//>
      <${Key} tone="second"><span class="muted">p95</span> <b>${duration(agent.p95)}</b><//>
      ${agent.failures > 0 && html`<span class="muted"><${Key} tone="bad">failed<//></span>`}
      <span class="grow" />
      <a class="small" href=${runs({ order: "slowest" })}>Slowest runs</a>
    </div>
    <${Chart} label="p50 and p95 of ${agent.name} over time" times=${times} format=${duration} describe=${describe}
      lines=${[{ tone: "second", values: column("p95") }, { tone: "first", values: column("p50") }]}
      marks=${[{ tone: "bad", values: column("failures") }, { tone: "open", values: column("running") }]} />
    ${agent.running + agent.interrupted > 0 && html`<p class="warning small">
      p50 and p95 leave out ${plural(agent.running + agent.interrupted, "call")} that did not end. The longest has taken at least ${duration(agent.longest_unended)}.
    </p>`}
  </section>`;
}
