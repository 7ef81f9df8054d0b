// The list of runs, beside the run that is chosen.

import { get, latest } from "./api.js";
import { badge, empty, html, select, show, statusBadge } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { phaseBar } from "./phases.js";
import { runView } from "./run.js";

const PAGE_SIZE = 50;
const MOST_RUNS = 1000;

export function runsPage() {
  let limit = PAGE_SIZE;
  let chosen; // the run in the address; without one, the view follows the first that has ended
  let loaded;
  let drawn;
  let status;
  let typing;

  const restart = () => ((limit = PAGE_SIZE), refresh());
  const search = html("input", {
    type: "search",
    placeholder: "Search agents, steps, errors, ids",
    "aria-label": "Search runs",
    maxlength: 200,
    oninput: () => (clearTimeout(typing), (typing = setTimeout(restart, 150))),
  });
  const only = select("Show", [["all", "All runs"], ["failed", "Failed"], ["escalated", "Escalated"]], restart);
  const order = select("Order", [["newest", "Newest first"], ["slowest", "Slowest first"]], restart);
  const total = html("p.muted.small");
  const list = html("div.run-list");
  const detail = html("article");

  const refresh = latest(
    async () => {
      const query = { search: search.value.trim(), only: only.value, order: order.value, limit };
      const found = await get("api/runs", query);
      const id = chosen ?? (found.runs.find((run) => run.status !== "running") ?? found.runs[0])?.id;
      if (id && !(loaded?.id === id && loaded.is_final)) loaded = await loadRun(id);
      return { ...found, id, run: id && loaded, isFiltered: query.search || query.only !== "all" };
    },
    (found) => (drawList(found), drawDetail(found)),
  );

  function drawList({ runs, total: matches, id, isFiltered }) {
    const more = () => ((limit = Math.min(2 * limit, MOST_RUNS)), refresh());
    const focused = list.contains(document.activeElement) && document.activeElement.hash;
    const scroll = list.scrollTop;
    show(total, plural(matches, "run"), isFiltered && " found");
    show(
      list,
      runs.map((run) => runLink(run, run.id === id)),
      runs.length < Math.min(matches, MOST_RUNS) && html("button.more", { onclick: more }, "Show more"),
      isFiltered && !runs.length && empty("No run matches", "Try fewer words, or show all runs."),
    );
    list.scrollTop = scroll;
    [...list.children].find((link) => link.hash === focused)?.focus({ preventScroll: true });
  }

  function drawDetail({ id, run, isFiltered }) {
    // A run is drawn again only if it grew, so that opened steps stay open.
    const state = JSON.stringify([id, run?.step_count, run?.status, !id && [isFiltered, status.serving]]);
    if (state === drawn) return;
    drawn = state;
    if (run) show(detail, runView(run, () => (location.hash = `#/runs/${id}`)));
    else if (id) show(detail, empty("This run is not in the store", "A new run appears within a second or two. Old runs make room for new ones."));
    else show(detail, !isFiltered && noRuns(status));
  }

  const filters = html("div.filters", {}, search, only, order, total);
  return {
    element: html("div.runs", {}, html("aside", {}, filters, list), detail),
    refresh: (current, id) => ((status = current), (chosen = id || undefined), refresh()),
    showSlowest(agent) {
      [search.value, only.value, order.value] = [agent.slice(0, search.maxLength), "all", "slowest"];
    },
  };
}

function loadRun(id) {
  return get(`api/runs/${encodeURIComponent(id)}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
}

function runLink(run, isCurrent) {
  const tokens = run.usage.input_tokens + run.usage.output_tokens;
  const summary = [moment(run.start), run.steps && plural(run.steps, "step"), tokens && `${count(tokens)} tok`];
  return html(
    "a.run",
    { href: `#/runs/${run.id}`, "aria-current": String(isCurrent) },
    html("span.row", {}, html("b.clip", {}, run.name), run.status !== "ok" && statusBadge(run.status), run.escalations && badge("escalated", "warn")),
    html("span.number", {}, run.status !== "running" && duration(run.duration)),
    html("span.muted.small.clip", {}, summary.filter(Boolean).join(" · ")),
    phaseBar(Object.entries(run.phases)),
  );
}

export function noRuns(status) {
  const input = `{"text": "The build failed twice. A retry fixed it."}`;
  const command = status.serving
    ? `curl ${location.origin}/v1/agents/summarizer \\\n  -d '${input}'`
    : `echo '${input}' \\\n  | orchestra run summarizer -`;
  return empty("No runs yet", "Run an agent, and its trace appears here at once. For example:", command);
}
