// The other runs of a run's session, and the approvals that a run waits for.

import { useRef, useState } from "preact/hooks";
import { link } from "./address.js";
import { exactly, json, post } from "./api.js";
import { count, duration, moment, plural, spending } from "./format.js";
import { useLive } from "./live.js";
import { Failure, LongText, Status, Table, html, isOpen } from "./ui.js";

const MOST_RUNS = 200;

export function Session({ run, query }) {
  const { data, error } = useLive("api/runs", { session: run.session, limit: MOST_RUNS });
  const place = { ...query, open: null, fold: null, unfold: null };
  const row = (other, index) => ({
    key: other.id,
    isCurrent: other.id === run.id,
    cells: [
      html`<span class="row"><a href=${link("runs", other.id, place)}>${count(data.total - index)}. ${other.name}</a><${Status} status=${other.status} /></span>`,
      moment(other.start),
      `${isOpen(other.status) ? "≥ " : ""}${duration(other.duration)}`,
      ...(other.steps ? [count(other.usage.input_tokens + other.usage.output_tokens), spending(other.usage)] : ["not yet known", "not yet known"]),
    ],
  });
  return html`<section class="card stack session">
    <div class="row">
      <h2 class="grow">Session ${run.session}</h2>
      <a class="small" href=${link("runs", run.id, { session: run.session })}>${data ? `List its ${plural(data.total, "run")}` : "List its runs"}</a>
    </div>
    <${Failure} error=${error} />
    ${data && html`<${Table} headings=${["Run", "Started", "Time", "Tokens", "Cost"]} rows=${data.runs.map(row).reverse()} />`}
  </section>`;
}

export function Approvals({ run, server }) {
  const { data, error, isGone } = useLive(server.serving ? `v1/runs/${run.id}` : null, {}, { every: 2000, reviver: exactly });
  const names = run.steps.filter((step) => step.kind === "approval" && step.status === "waiting")
    // A pipeline's own question is traced as `approval for AGENT`, and a tool's as `approval TOOL`.
    .map((step) => step.name.replace(/^approval (for )?/, (_, isQuestion) => (isQuestion ? "a question from " : "")));
  if (data?.approvals.length) return data.approvals.map((approval) => html`<${Approval} key=${approval.id} approval=${approval} />`);
  // The trace is written a moment after the server has taken the decision.
  if (data && data.status !== "waiting") return html`<p class="awaiting notice accent" role="status">This has been decided. The trace will follow in a moment.</p>`;
  return html`<div class="awaiting notice warn">
    <p>This run waits for approval${names.length > 0 && html` of <b>${names.join(", ")}</b>`}.</p>
    ${!server.serving && html`<p>This dashboard only reads traces. To decide here, open the dashboard of the <code>orchestra serve</code> that runs it.</p>`}
    ${isGone && html`<p>This server does not hold the question, so it cannot be decided here. Another process asked it, or the server has restarted.</p>`}
    <${Failure} error=${error} />
  </div>`;
}

function Approval({ approval: { id, name, arguments: values, asked } }) {
  const reason = useRef();
  const [{ decision, error }, setState] = useState({});

  async function decide(approved) {
    if (decision) return;
    setState({ decision: approved ? "Approved" : "Denied" });
    const body = approved ? { approved } : { approved, reason: reason.current.value };
    await post(`v1/approvals/${encodeURIComponent(id)}`, body).then(json).catch((error) => setState({ error }));
  }

  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return html`<section class="approval awaiting notice warn stack">
    <div class="row"><h2 class="grow">Waiting for approval of ${name}</h2><span class="muted small">asked at ${moment(asked)}, ${duration(Math.max(Math.round(Date.now() / 1000 - asked), 1))} ago</span></div>
    <dl class="arguments steady">${Object.entries(values ?? {}).map(([field, value]) => html`
      <div key=${field}><dt>${field}</dt><dd><${LongText} text=${text(value)} startsWhole /></dd></div>`)}
    </dl>
    <div class="row">
      <button class="primary" aria-disabled=${Boolean(decision)} onClick=${() => decide(true)}>Approve</button>
      <button aria-disabled=${Boolean(decision)} onClick=${() => decide(false)}>Deny</button>
      <input ref=${reason} class="grow" placeholder="Reason for denying, which the agent is told" aria-label="Reason for denying" maxlength="2000" />
      ${decision && html`<span role="status">${decision}. The run is going on…</span>`}
    </div>
    <${Failure} error=${error} />
  </section>`;
}
