// Two runs, or two periods of one pipeline: what got slower or dearer, or began to fail.

import { PERIODS, address, choose, localTime, reflect, secondsOf } from "./address.js";
import { get, latest } from "./api.js";
import { badge, empty, html, select, show, table } from "./dom.js";
import { count, dollars, duration, percent, plural, withoutOwner } from "./format.js";

const COLUMNS = [["calls", "Calls", count], ["p50", "p50", duration], ["p95", "p95", duration], ["cost", "Cost a call", dollars], ["failed", "Failed", percent]];

export function comparePage() {
  const period = (changes) => choose("compare", { before: "", after: "", ...changes });
  const pipeline = select("Pipeline", [], () => period({ pipeline: pipeline.value }));
  const length = select("Period", PERIODS.map(([seconds, name]) => [seconds, `The ${name} before and after`]), () => period({ seconds: length.value }));
  const at = html("input", { type: "datetime-local", "aria-label": "The moment between the periods", title: "Leave it empty for the latest two periods", onchange: () => period({ at: secondsOf(at) }) });
  const [before, after] = ["before", "after"].map((name) =>
    html("input", { placeholder: `id of the run ${name}`, "aria-label": `Run ${name}`, size: 18, onchange: ({ target }) => choose("compare", { [name]: target.value.trim() }) }));
  const body = html("div.stack");
  let listed;

  function draw({ pipelines, pipeline: chosen, runs, steps }) {
    const { query } = address();
    if (listed !== (listed = JSON.stringify(pipelines))) show(pipeline, pipelines.map((name) => html("option", { value: name }, name)));
    for (const pair of [[pipeline, chosen], [length, query.seconds ?? 3600], [at, localTime(query.at)], [before, query.before], [after, query.after]]) reflect(...pair);
    const counts = `${plural(runs[0], "run")} before, ${count(runs[1])} after.`;
    if (runs.includes(0)) return show(body, empty("Nothing to compare", `${counts} Choose another period or moment, or two runs that are in the store.`));
    const worse = steps.filter((step) => step.worse.length).length;
    show(
      body,
      html("p.verdict", {}, html("b", {}, worse ? `${plural(worse, "step")} got worse. ` : "No step got worse by a fifth. "), counts),
      html("section.card", {}, table(["Step", ...COLUMNS.map(([, title]) => title)], steps.map(row))),
    );
  }

  const refresh = latest(() => get("api/comparison", address().query), draw);
  const choices = html("div.row", {}, pipeline, length, at, html("span.muted", {}, "or two runs"), before, after);
  return { element: html("div.page", {}, html("h1", {}, "Compare"), choices, body), followsClock: true, refresh };
}

function row({ name, before, after, worse }) {
  const label = html("span.row", {}, withoutOwner(name), worse.map((change) => badge(change, "bad")), !before && badge("new"), !after && badge("gone"));
  const cell = ([figure, , format]) => (before?.[figure] || after?.[figure] ? `${format(before?.[figure])} → ${format(after?.[figure])}` : "");
  return [label, ...COLUMNS.map(cell)];
}
