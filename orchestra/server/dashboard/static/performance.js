// The engine's figures and each agent's latency, over time.

import { get, latest } from "./api.js";
import { latencyChart, sparkBars } from "./charts.js";
import { badge, empty, html, select, show } from "./dom.js";
import { count, dollars, duration, percent, plural, ratio } from "./format.js";
import { noRuns } from "./runs.js";

const PERIODS = [[0, "All stored runs"], [900, "Last 15 minutes"], [3600, "Last hour"], [86400, "Last day"], [604800, "Last week"]];
const TILES = [
  ["runs", "Runs", count, "in this period"],
  ["tokens_per_pass", "Tokens per pass", ratio, "1.00 is plain decoding"],
  ["batch_size", "Batch occupancy", ratio, "requests sharing a pass"],
  ["cache_hits", "Cache hits", percent, "of prompt tokens"],
  ["escalations", "Escalations", count, "to the deep model"],
  ["cost", "Cost", dollars, "of hosted models"],
];

export function performancePage(showSlowest) {
  let status;
  const body = html("div.stack", { style: { gap: "14px" } });
  const refresh = latest(() => get("api/performance", { seconds: period.value }), draw);
  const period = select("Period", PERIODS, refresh);

  function draw({ times, totals, series, agents, agent_count }) {
    if (!totals.runs) {
      return show(body, period.value === "0" ? noRuns(status) : empty("No runs in this period", "Choose a longer one."));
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
      html("div.row", {}, html("h2", {}, "Latency by agent"), agents.length < agent_count && html("span.muted", {}, `the ${agents.length} busiest of ${count(agent_count)}`)),
      html("div.charts", {}, agents.map((agent) => agentCard(agent, times, showSlowest))),
    );
  }

  return {
    element: html("div.page", {}, html("div.row", {}, html("h1.grow", {}, "Performance"), period), body),
    refresh: (current) => ((status = current), refresh()),
  };
}

function agentCard(agent, times, showSlowest) {
  const key = (name) => html(`span.${name}`, {}, html("i.swatch"), html("span.muted", {}, `${name} `), html("b", {}, duration(agent[name])));
  return html(
    "section.card.stack.agent",
    {},
    html("div.row", {}, html("h2.grow.clip", {}, agent.name), agent.failures && badge(`${count(agent.failures)} failed`, "bad"), html("span.muted.small", {}, plural(agent.calls, "call"))),
    html("div.row", {}, key("p50"), key("p95"), html("span.grow"), html("a.small", { href: "#/runs", onclick: () => showSlowest(agent.name) }, "Slowest runs")),
    latencyChart(agent, times),
  );
}
