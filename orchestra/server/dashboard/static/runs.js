// The list of runs, beside the run that is chosen.

import { useRef } from "preact/hooks";
import { choose, link, pick, useDefault } from "./address.js";
import { count, duration, moment, plural } from "./format.js";
import { useLive, useSteadyOrder } from "./live.js";
import { PeriodPicker, periodOf } from "./period.js";
import { PhaseBar } from "./phases.js";
import { RunView } from "./run.js";
import { Badge, Empty, Failure, Field, Select, Status, html, isOpen } from "./ui.js";

const PAGE_SIZE = 50;
const MOST_RUNS = 1000;
const SHOWN = [["", "All runs"], ["failed", "Failed"], ["escalated", "Escalated"], ["running", "Running"], ["waiting", "Waiting for approval"]];
const ORDERS = [["", "Newest first"], ["slowest", "Slowest first"]];
const CHIPS = { agent: "Runs that call", pipeline: "Runs of", session: "Runs in the session" };
const OF_ONE_RUN = { open: null, fold: null, unfold: null };

export function RunsPage({ argument: id, query, server }) {
  const filters = { ...pick(query, "search", "only", ...Object.keys(CHIPS)), ...periodOf(query) };
  const list = useRef();
  const isInUse = () => list.current?.scrollTop > 0 || Boolean(list.current?.contains(document.activeElement));
  const found = useLive("api/runs", { ...filters, ...pick(query, "order", "limit", "offset") }, { more: keepRows });
  const { runs = [], total } = found.data ?? {};
  const isFiltered = Object.keys(filters).length > 0;
  const filter = (changes) => choose({ ...OF_ONE_RUN, limit: null, offset: null, ...changes }, null);

  /** New runs must not push out the rows that someone is reading. */
  function keepRows() {
    return isInUse() ? { back_to: runs.at(-1)?.start } : {};
  }

  // A session's runs stand together, where its newest would. It stays put while the list is in use.
  const keyOf = (run) => (run.session && !query.order ? `session ${run.session}` : run.id);
  const groups = useSteadyOrder([...Map.groupBy(runs, keyOf)], ([key]) => key, found.url, isInUse() && !query.order);
  const runLink = (run) => html`<${RunLink} key=${run.id} run=${run} isCurrent=${run.id === id} query=${{ ...query, ...OF_ONE_RUN }} />`;
  const group = ([key, members]) => (key === members[0].id ? runLink(members[0]) : html`<section key=${key} class="in-session">
    <a class="muted small clip" href=${link("runs", members[0].id, { session: members[0].session })} title="List all its runs">Session ${members[0].session}</a>
    ${members.map(runLink)}
  </section>`);

  const first = !id && found.isCurrent ? runs[0]?.id : null;
  useDefault(first, (id) => choose({}, id));

  const chip = ([name, words]) => query[name] && html`
    <button key=${name} class="chip small" title="Remove this filter" onClick=${() => filter({ [name]: null })}>${words} ${query[name]} ×</button>`;
  const offset = Number(query.offset ?? 0);
  return html`<div class="runs">
    <aside>
      <div class="filters">
        <${Field} type="search" placeholder="Search agents, steps, errors, ids" aria-label="Search runs" maxlength="200"
          value=${query.search} onValue=${(text) => filter({ search: text || null })} />
        <${Select} label="Show" options=${SHOWN} value=${query.only} onValue=${(only) => filter({ only })} />
        <${Select} label="Order" options=${ORDERS} value=${query.order} onValue=${(order) => filter({ order })} />
        <span class="total muted small">${found.data && `${plural(total, "run")}${isFiltered ? " found" : ""}${offset ? `, from number ${count(offset + 1)}` : ""}`}</span>
        <${PeriodPicker} query=${query} all="Any time" onChange=${filter} />
        ${Object.entries(CHIPS).map(chip)}
      </div>
      <div class="run-list" ref=${list} key=${found.url?.replace(/&?limit=\d+/, "")} aria-busy=${!found.isCurrent}>
        ${found.error && html`<div class="empty"><${Failure} error=${found.error} /><a href="#/runs">Clear the filters</a></div>`}
        ${offset > 0 && html`<a class="more" href=${link("runs", id, { ...query, offset: Math.max(offset - MOST_RUNS, 0) || null })}>← Earlier in the list</a>`}
        ${groups.map(group)}
        <${More} left=${total - offset - runs.length} shown=${runs.length} offset=${offset} />
        ${isFiltered && total === 0 && html`<${Empty} title="No run matches">Try fewer words or a longer period, or show all runs.<//>`}
      </div>
    </aside>
    <article key=${id}>
      ${id ? html`<${RunView} id=${id} query=${query} server=${server} />` : total === 0 && !isFiltered && html`<${NoRuns} server=${server} />`}
    </article>
  </div>`;
}

function More({ left, shown, offset }) {
  if (!(left > 0)) return null;
  if (shown >= MOST_RUNS) return html`<button class="more" onClick=${() => choose({ offset: offset + shown })}>The next ${count(Math.min(left, MOST_RUNS))} →</button>`;
  return html`<button class="more" onClick=${() => choose({ limit: Math.min(Math.max(2 * shown, PAGE_SIZE), MOST_RUNS) })}>Show more</button>`;
}

function RunLink({ run, isCurrent, query }) {
  const tokens = run.usage.input_tokens + run.usage.output_tokens;
  const summary = [moment(run.start), run.steps && plural(run.steps, "step"), tokens && `${count(tokens)} tok`];
  return html`<a class="run" href=${link("runs", run.id, query)} aria-current=${String(isCurrent)}>
    <span class="row">
      <b class="clip steady" title=${run.name}>${run.name}</b>
      ${run.status !== "ok" && html`<${Status} status=${run.status} />`}
      ${run.status === "ok" && run.failure_count > 0 && html`<${Badge} tone="warn">${plural(run.failure_count, "failed step")}<//>`}
      ${run.escalations > 0 && html`<${Badge} tone="warn">escalated<//>`}
    </span>
    <span class="number">${isOpen(run.status) && "≥ "}${duration(run.duration)}</span>
    <span class="muted small clip">${summary.filter(Boolean).join(" · ")}</span>
    <${PhaseBar} phases=${Object.entries(run.phases)} />
  </a>`;
}

export function NoRuns({ server: { serving, needs_key, store, is_default_store } }) {
  const input = `{"text": "The build failed twice. A retry fixed it."}`;
  const key = needs_key ? `  -H "Authorization: Bearer $ORCHESTRA_API_KEY" \\\n` : "";
  const python = `Orchestra(store=${is_default_store ? "True" : JSON.stringify(store)})  # in Python`;
  // The commands write only to the default store.
  const command = serving
    ? `curl ${location.origin}${location.pathname}v1/agents/summarizer \\\n${key}  -d '${input}'`
    : is_default_store && `echo '${input}' \\\n  | orchestra run summarizer -`;
  return html`<${Empty} title="No runs yet" command=${[command, python].filter(Boolean).join("\n\n")}>
    Run an agent, and its trace appears here at once. For example:
  <//>`;
}
