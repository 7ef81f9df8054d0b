// What the proxy sent against what would have been sent, in all and for each conversation.

import { choose, link, pick, useDefault } from "./address.js";
import { Conversation, Models, Net, Troubles, cacheReads, costs, isPriced, plainTokens, sentTokens } from "./conversation.js";
import { NONE, count, dollars, moment, percent, plural } from "./format.js";
import { useLive, useSteadyOrder } from "./live.js";
import { PeriodPicker, periodOf } from "./period.js";
import { Empty, Facts, Failure, Table, Tile, html } from "./ui.js";

const PAGE_SIZE = 200;
const HEADINGS = ["Conversation", "Model", "Latest", "Answered", "Compactions", "Re-reads", "Tokens sent", "Without the proxy", "Cache reads", "Net cost"];
const METHOD = "Figures marked ≈ are estimates, since the uncompacted conversation never ran. It is taken to have a perfect cache, and to need "
  + "none of the re-reads. Dollars are at each model's listed prices. Where a price is not known, cost is counted in uncached input tokens.";

export function SavingsPage({ argument: id, query, server }) {
  const period = periodOf(query);
  const { data, error, isCurrent, url } = useLive("api/savings", { ...period, ...pick(query, "offset"), limit: PAGE_SIZE });
  const conversations = useSteadyOrder(data?.conversations ?? [], (entry) => entry.id, url);
  const first = !id && isCurrent ? conversations[0]?.id : null;
  useDefault(first, (id) => choose({}, id));

  const none = Object.keys(period).length
    ? html`<${Empty} title="No request passed the proxy in this period">Choose a longer one.<//>`
    : html`<${Empty} title="No conversation has passed the proxy" command=${"orchestra wrap claude\n\norchestra trace ui --state DIR  # if the proxy was given --state DIR"}>
        This dashboard reads <code>${server.store}</code>. Run your coding agent through the proxy, or open the folder that the proxy writes to.
      <//>`;
  return html`<div class="page">
    <div class="row">
      <h1>Savings</h1>
      <span class="muted grow">${data?.first && `Requests since ${moment(data.first, { precise: false, dated: true })}`}</span>
      <${PeriodPicker} query=${query} all="All stored requests" onChange=${(changes) => choose({ ...changes, offset: null })} />
    </div>
    <${Failure} error=${error} />
    ${data && html`<${Unaccounted} ...${data} period=${period} />`}
    ${data && (data.count ? html`
      <${Totals} totals=${data.totals} />
      <${Holdout} holdout=${data.holdout} />
      <${List} conversations=${conversations} total=${data.count} id=${id} query=${query} />` : none)}
    ${id && html`<${Conversation} key=${id} id=${id} query=${query} />`}
    ${data?.count > 0 && html`<p class="muted small">${METHOD}</p>`}
  </div>`;
}

/** The requests that the figures cannot include. */
function Unaccounted({ totals, unended, period }) {
  const runs = (only, text) => html`<a href=${link("runs", null, { ...period, pipeline: "proxy", only })}>${text}</a>`;
  const parts = [
    totals.failed > 0 && runs("failed", `${plural(totals.failed, "request")} that failed`),
    unended.interrupted > 0 && runs("failed", `${plural(unended.interrupted, "request")} cut off when the proxy was killed`),
    totals.unanswered > 0 && `${plural(totals.unanswered, "request")} that the client gave up on`,
    unended.running > 0 && runs("running", `${plural(unended.running, "request")} in progress`),
  ].filter(Boolean);
  const isFault = totals.failed + unended.interrupted > 0;
  return html`<p class="unaccounted ${isFault ? "notice warn" : "muted small"}">
    ${parts.length > 0 && html`Not in these figures: ${parts.flatMap((part, index) => [index > 0 && ", ", part])}.`}
    ${totals.estimates > 0 && ` ${plural(totals.estimates, "answer")} reported no usage, so the tokens sent are partly our own count.`}
  </p>`;
}

function Totals({ totals }) {
  const paid = isPriced(totals) && totals.returns > 0 ? `, for ≈\u00a0${dollars(totals.return_dollars)}` : "";
  return html`<div class="tiles">
    <${Tile} title="Net cost, estimated" value=${html`<${Net} sums=${totals} />`} note=${totals.requests ? costs(totals) : "no request was answered"} />
    <${Tile} title="Tokens sent" value=${sentTokens(totals)} note=${totals.requests > 0 && `in place of ${plainTokens(totals)}`} />
    <${Tile} title="Cache reads" value=${cacheReads(totals)} note="of the tokens sent" />
    <${Tile} title="Compactions" value=${count(totals.compactions)} note="in ${plural(totals.requests, "answered request")}" />
    <${Tile} title="Re-reads" value=${count(totals.returns)} note="turns going back for dropped text${paid}" />
  </div>`;
}

function Holdout({ holdout }) {
  if (!holdout) {
    return html`<p class="muted small">To measure the saving from real bills, run the proxy with <code>--holdout 0.2</code>. It then leaves a fifth of the conversations alone.</p>`;
  }
  const { compacted, held_out, needed, saving } = holdout;
  const bill = (group) => (group.count ? `${dollars(group.dollars / group.count)} each` : NONE);
  let [tone, verdict] = ["warn", `Too few to tell. It takes ${needed} conversations in each group.`];
  if (saving) {
    const interval = `The 95% interval of the saving is ${percent(saving.low)} to ${percent(saving.high)}`;
    const result = `${percent(Math.abs(saving.share))} ${saving.share < 0 ? "lost" : "saved"}`;
    [tone, verdict] = saving.low > 0 || saving.high < 0
      ? [saving.low > 0 ? "good" : "bad", `${result}, by the bills. ${interval}.`]
      : ["warn", `Not yet clear: ${result}, by the bills. ${interval}, which includes no saving at all.`];
  }
  return html`<section class="card stack holdout">
    <div class="row"><h2 class="grow">Measured against the holdout</h2><span class="muted small">over all of the proxy's runs with a holdout</span></div>
    <p class="verdict notice ${tone}">${verdict}</p>
    <${Facts} pairs=${[["Through compaction", plural(compacted.count, "conversation")], ["Billed", bill(compacted)], ["Held out", plural(held_out.count, "conversation")], ["Billed when held out", bill(held_out)]]} />
  </section>`;
}

function List({ conversations, total, id, query }) {
  const offset = Number(query.offset ?? 0);
  const row = (entry) => ({
    key: entry.id,
    isCurrent: entry.id === id,
    cells: [
      html`<span class="row"><a class="clip steady" href=${link("savings", entry.id, { ...query, open: null })} title=${entry.id}>${entry.id}</a><${Troubles} sums=${entry} /></span>`,
      html`<${Models} models=${entry.models} />`,
      html`<span class="muted">${moment(entry.latest, { precise: false })}</span>`,
      count(entry.requests),
      ...[entry.compactions, entry.returns].map((value) => (entry.requests || value ? count(value) : NONE)),
      sentTokens(entry),
      plainTokens(entry),
      cacheReads(entry),
      html`<${Net} sums=${entry} />`,
    ],
  });
  const page = (text, to) => html`<button onClick=${() => choose({ offset: to || null })}>${text}</button>`;
  return html`<section class="card savings-list">
    <${Table} names=${3} headings=${HEADINGS} rows=${conversations.map(row)} />
    ${(total > PAGE_SIZE || offset > 0) && html`<p class="row">
      <span class="muted small grow">${count(offset + 1)} to ${count(offset + conversations.length)} of ${plural(total, "conversation")}</span>
      ${offset > 0 && page("Newer", Math.max(offset - PAGE_SIZE, 0))}
      ${offset + PAGE_SIZE < total && page("Older", offset + PAGE_SIZE)}
    </p>`}
  </section>`;
}
