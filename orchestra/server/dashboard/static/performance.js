// The engine's figures and each agent's latency, over time.

import { address, choose, lastPeriods, link, reflect } from "./address.js";
import { get, latest } from "./api.js";
import { latencyChart, sparkBars } from "./charts.js";
import { badge, empty, html, select, show, table } from "./dom.js";
import { count, dollars, duration, percent, plural, ratio } from "./format.js";
import { noRuns } from "./runs.js";

const TILES = [
  ["runs", "Runs", count, "in this period"],
  ["tokens_per_pass", "Tokens per pass", ratio, "1.00 is plain decoding"],
  ["batch_size", "Batch occupancy", ratio, "requests sharing a pass"],
  ["cache_hits", "Cache hits", percent, "of prompt tokens"],
  ["escalations", "Escalations", count, "to the deep model"],
  ["cost", "Cost", dollars, "of hosted models"],
];

export function performancePage() {
  let status;
  const body = html("div.stack", { style: { gap: "14px" } });
  const refresh = latest(() => get("api/performance", { seconds: period.value || 0 }), draw);
  const period = select("Period", lastPeriods("All stored runs"), () => choose("performance", { seconds: period.value }));

  function draw({ times, totals, series, agents, agent_count, checked }) {
    if (!totals.runs) {
      return show(body, !period.value ? noRuns(status) : empty("No runs in this period", "Choose a longer one."));
    }
    const tile = ([name, title, format, note]) => html(
      "section.card.tile",
      {},
      html("h2", {}, title),
      html("strong", {}, format(totals[name])),
      html("span.muted.small", {}, note),
      sparkBars(series.map((bucket) => bucket[name]), times, format),
    );
    show(
      body,
      html("div.tiles", {}, TILES.map(tile)),
      checked.length && localShares(checked),
      html("div.row", {}, html("h2", {}, "Latency by agent"), agents.length < agent_count && html("span.muted", {}, `the ${agents.length} busiest of ${count(agent_count)}`)),
      html("div.charts", {}, agents.map((agent) => agentCard(agent, times, period.value))),
    );
  }

  return {
    element: html("div.page", {}, html("div.row", {}, html("h1.grow", {}, "Performance"), period), body),
    followsClock: true,
    refresh: (current) => ((status = current), reflect(period, address().query.seconds), refresh()),
  };
}

function localShares(chores) {
  const signed = (seconds) => (seconds < 0 ? `−${duration(-seconds)}` : duration(seconds));
  const drift = ({ audits, differed }) => (audits ? `${count(differed)} of ${count(audits)}` : "–");
  const row = (c) => [c.name, count(c.calls), percent(c.local / c.calls), dollars(c.cost), signed(c.seconds), drift(c)];
  return html(
    "section.card.stack.local",
    {},
    html("h2", {}, "Answered locally"),
    table(["Checked chore", "Calls", "Fast model, verified", "Cost saved", "Time saved", "Audits that differed"], chores.map(row)),
    html("p.muted.small", {}, "Savings are estimates: each local answer is priced at the mean of that chore's latest escalations."),
  );
}

function agentCard(agent, times, seconds) {
  const key = (name) => html(`span.${name}`, {}, html("i.swatch"), html("span.muted", {}, `${name} `), html("b", {}, duration(agent[name])));
  return html(
    "section.card.stack.agent",
    {},
    html("div.row", {}, html("h2.grow.clip", {}, agent.name), agent.failures && badge(`${count(agent.failures)} failed`, "bad"), html("span.muted.small", {}, plural(agent.calls, "call"))),
    html("div.row", {}, key("p50"), key("p95"), html("span.grow"), html("a.small", { href: link("runs", null, { agent: agent.name, order: "slowest", seconds }) }, "Slowest runs")),
    latencyChart(agent, times),
  );
}
