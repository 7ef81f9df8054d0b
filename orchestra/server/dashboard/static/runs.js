// The list of runs, beside the run that is chosen.

import { address, choose, lastPeriods, link, localTime, reflect, secondsOf } from "./address.js";
import { get, latest } from "./api.js";
import { badge, empty, html, select, show, statusBadge } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { phaseBar } from "./phases.js";
import { runView } from "./run.js";

const PAGE_SIZE = 50;
const MOST_RUNS = 1000;

export function runsPage() {
  let limit = PAGE_SIZE;
  let loaded;
  let drawn;
  let listed;
  let status;
  let typing;
  let view = {}; // which steps of the drawn run are opened or folded

  const filter = (changes) => ((limit = PAGE_SIZE), choose("runs", { offset: "", ...changes }));
  const search = html("input", {
    type: "search",
    placeholder: "Search agents, steps, errors, ids",
    "aria-label": "Search runs",
    maxlength: 200,
    oninput: () => (clearTimeout(typing), (typing = setTimeout(() => filter({ search: search.value.trim() }), 150))),
  });
  const only = select("Show", [["", "All runs"], ["failed", "Failed"], ["escalated", "Escalated"], ["running", "Running"]], () => filter({ only: only.value }));
  const order = select("Order", [["", "Newest first"], ["slowest", "Slowest first"]], () => filter({ order: order.value }));
  const period = select("Period", lastPeriods("Any time"), () => filter({ seconds: period.value, since: "", until: "" }));
  const [since, until] = ["since", "until"].map((name) =>
    html("input", { type: "datetime-local", onchange: ({ target }) => filter({ [name]: secondsOf(target), seconds: "" }) }));
  const dates = html("details.dates", {}, html("summary.muted.small", {}, "Between dates"), html("label.muted.small", {}, "From", since), html("label.muted.small", {}, "Until", until));
  const total = html("p.row.muted.small");
  const list = html("div.run-list");
  const detail = html("article");

  const refresh = latest(
    async () => {
      const { argument: chosen, query } = address();
      const found = await get("api/runs", { ...query, limit });
      // Without a run in the address, the view follows the first that has ended.
      const id = chosen ?? (found.runs.find((run) => run.status !== "running") ?? found.runs[0])?.id;
      if (id && !(loaded?.id === id && loaded.is_final)) loaded = await loadRun(id);
      return { ...found, id, query, run: id && loaded, isFiltered: Object.keys(query).some((name) => name !== "order") };
    },
    (found) => (drawList(found), drawDetail(found)),
  );

  function drawFilters(query) {
    const values = [[search, query.search], [only, query.only], [order, query.order], [period, query.seconds], [since, localTime(query.since)], [until, localTime(query.until)]];
    for (const pair of values) reflect(...pair);
    dates.open ||= Boolean(query.since || query.until);
  }

  function drawList({ runs, total: matches, id, query, isFiltered }) {
    const state = JSON.stringify([runs, matches, id, query]);
    if (state === listed) return;
    listed = state;
    const offset = Number(query.offset ?? 0);
    const more = () => ((limit = Math.min(2 * limit, MOST_RUNS)), refresh());
    const jump = (text, to) => html("a.more", { href: link("runs", null, { ...query, offset: to }), onclick: () => (list.scrollTop = 0) }, text);
    const left = matches - offset - runs.length;
    const focused = list.contains(document.activeElement) && document.activeElement.hash;
    const scroll = list.scrollTop;
    show(
      total,
      html("span.grow", {}, plural(matches, "run"), isFiltered && " found", offset && `, from number ${count(offset + 1)}`),
      query.agent && html("button.quiet.small.clip", { title: "Show every agent's runs", onclick: () => filter({ agent: "" }) }, `calling ${query.agent} ×`),
    );
    show(
      list,
      offset && jump("← Earlier in the list", Math.max(offset - MOST_RUNS, 0)),
      runs.map((run) => runLink(run, run.id === id, query)),
      left > 0 && (limit < MOST_RUNS ? html("button.more", { onclick: more }, "Show more") : jump(`The next ${count(Math.min(left, MOST_RUNS))} →`, offset + limit)),
      isFiltered && !runs.length && empty("No run matches", "Try fewer words or a longer period, or show all runs."),
    );
    list.scrollTop = scroll;
    [...list.children].find((link) => link.hash === focused)?.focus({ preventScroll: true });
  }

  function drawDetail({ id, run, isFiltered }) {
    const state = JSON.stringify([id, run?.step_count, run?.status, run?.duration, !id && [isFiltered, status.serving]]);
    if (state === drawn) return;
    drawn = state;
    if (view.id !== id) view = { id, opened: new Map(), folded: new Map(), onInspect: () => choose("runs", {}, id) };
    const scroll = detail.scrollTop;
    if (run) show(detail, runView(run, view));
    else if (id) show(detail, empty("This run is not in the store", "A new run appears within a second or two. Old runs make room for new ones."));
    else show(detail, !isFiltered && noRuns(status));
    detail.scrollTop = scroll;
  }

  const filters = html("div.filters", {}, search, only, order, period, dates, total);
  return {
    element: html("div.runs", {}, html("aside", {}, filters, list), detail),
    followsClock: true,
    refresh: (current) => ((status = current), drawFilters(address().query), refresh()),
  };
}

function loadRun(id) {
  return get(`api/runs/${encodeURIComponent(id)}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
}

function runLink(run, isCurrent, query) {
  const tokens = run.usage.input_tokens + run.usage.output_tokens;
  const summary = [moment(run.start), run.steps && plural(run.steps, "step"), tokens && `${count(tokens)} tok`];
  return html(
    "a.run",
    { href: link("runs", run.id, query), "aria-current": String(isCurrent) },
    html("span.row", {}, html("b.clip", {}, run.name), run.status !== "ok" && statusBadge(run.status), run.escalations && badge("escalated", "warn")),
    html("span.number", {}, duration(run.duration)),
    html("span.muted.small.clip", {}, summary.filter(Boolean).join(" · ")),
    phaseBar(Object.entries(run.phases)),
  );
}

export function noRuns({ serving, needs_key, other_store }) {
  const input = `{"text": "The build failed twice. A retry fixed it."}`;
  const key = needs_key ? `  -H "Authorization: Bearer $ORCHESTRA_API_KEY" \\\n` : "";
  const python = `Orchestra(store=${other_store ? JSON.stringify(other_store) : "True"})  # in Python`;
  // The commands write only to the default store.
  const command = serving
    ? `curl ${location.origin}${location.pathname}v1/agents/summarizer \\\n${key}  -d '${input}'`
    : !other_store && `echo '${input}' \\\n  | orchestra run summarizer -`;
  return empty("No runs yet", "Run an agent, and its trace appears here at once. For example:", [command, python].filter(Boolean).join("\n\n"));
}
