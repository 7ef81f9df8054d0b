// One conversation through the proxy: its requests, and what each compaction left the agent with.

import { choose, link, listed, useDefault, withListed } from "./address.js";
import { Card } from "./cards.js";
import { Chart, Key } from "./charts.js";
import { NONE, count, dollars, moment, percent, plural } from "./format.js";
import { useLive } from "./live.js";
import { Badge, Empty, Failure, html, share } from "./ui.js";

const FATES = { kept: ["kept whole", "first"], cut: ["shortened", "second"], dropped: ["left out", "faint"] };
const ENTRIES = 50;

// These take the sums of one conversation, or of all.
export const isPriced = ({ priced, requests }) => priced === requests;
export const cacheReads = ({ cached, tokens }) => percent(tokens ? cached / tokens : null);
export const sentTokens = ({ requests, tokens, estimates }) => (requests ? `${estimates ? "≈ " : ""}${count(tokens)}` : NONE);
export const plainTokens = (sums) => (sums.plain_tokens === sums.tokens ? sentTokens(sums) : `≈ ${count(sums.plain_tokens)}`);
const amounts = (sums) => (isPriced(sums) ? [sums.dollars, sums.plain_dollars] : [sums.cost, sums.plain_cost]);

export function costs(sums) {
  const [cost, plain] = amounts(sums).map(isPriced(sums) ? dollars : count);
  return `${cost} in place of ≈\u00a0${plain}${isPriced(sums) ? "" : " tokens' worth; a price is unknown"}`;
}

export function Net({ sums }) {
  const [cost, plain] = amounts(sums);
  if (!plain) return NONE;
  if (cost === plain) return "No change";
  return html`<span class=${cost < plain ? "saved" : "lost"}>≈ ${percent(Math.abs(1 - cost / plain))} ${cost < plain ? "saved" : "lost"}</span>`;
}

export const Models = ({ models: [main, ...others] }) =>
  html`<span class="muted" title=${[main, ...others].join(", ")}>${main ?? NONE}${others.length > 0 && ` +${others.length}`}</span>`;

export const Troubles = ({ sums: { failed, events, held_out } }) => html`
  ${failed > 0 && html`<${Badge} tone="bad">${count(failed)} failed<//>`}
  ${events > 0 && html`<${Badge} tone="warn">${plural(events, "event")}<//>`}
  ${held_out > 0 && html`<${Badge}>held out<//>`}`;

export function Conversation({ id, query }) {
  const { data, error, isGone } = useLive("api/savings/conversation", { id });
  // It opens on the latest compaction. An empty `open` means that the reader has closed them all.
  const latest = query.open === undefined ? data?.exchanges.findLast((request) => request.compaction)?.run : null;
  useDefault(latest, (open) => choose({ open }));
  if (isGone) {
    return html`<section class="card"><${Empty} title="This conversation is not in the store">
      No request of <code>${id}</code> is here. Check the link. Old requests are deleted to make room for new ones.
    <//></section>`;
  }
  if (!data) return html`<${Failure} error=${error} />`;

  const answered = data.exchanges.filter((request) => request.tokens !== undefined);
  const notable = data.exchanges.filter((request) => request.compaction || request.event || request.returns || request.status === "error").reverse();
  const [opened, most] = [listed(query.open), Number(query.entries) || ENTRIES];
  return html`<section class="card stack savings-detail">
    <div class="row"><h2>${data.id}</h2><${Troubles} sums=${data} /><span class="grow" /><${Models} models=${data.models} /></div>
    <${Failure} error=${error} />
    ${answered.length ? html`<${Requests} requests=${answered} />` : html`<p class="notice warn">None of its requests was answered, so there is nothing to measure.</p>`}
    ${answered.length > 0 && !data.compactions && html`<p class="muted">
      ${data.held_out ? "This conversation is held out, so it is never compacted." : "No compaction has been used in it, so the agent has its whole history."}
    </p>`}
    ${notable.filter((request, index) => index < most || opened.includes(request.run)).map((request) => html`
      <${Entry} key=${request.run} request=${request} isOpened=${opened.includes(request.run)}
        onOpened=${(isOpened) => choose({ open: withListed(query.open, request.run, isOpened) ?? "" })} />`)}
    ${notable.length > most && html`<button class="more" onClick=${() => choose({ entries: 2 * most })}>Show earlier entries</button>`}
  </section>`;
}

/** One request's tokens, in the same words on its bar and in its entry. */
function sent({ tokens, plain_tokens, is_estimate, returns }) {
  const own = `${is_estimate ? "≈ " : ""}${count(tokens)} tokens sent`;
  if (returns) return `${own}, only to go back for dropped text`;
  return plain_tokens === tokens ? own : `${own}, in place of ≈ ${count(plain_tokens)}`;
}

function Requests({ requests }) {
  const column = (read) => requests.map(read);
  const bars = [
    { tone: "first", values: column((request) => request.cached) },
    { tone: "second", values: column((request) => request.tokens - request.cached) },
    { tone: "faint", values: column((request) => Math.max(request.plain_tokens - request.tokens, 0)) },
  ];
  return html`
    <div class="row muted small">
      <span class="grow whole">Tokens in each of ${plural(requests.length, "request")}, sub-agents' included</span>
      <${Key} tone="first">read from the cache<//><${Key} tone="second">sent afresh<//><${Key} tone="faint">not sent (estimate)<//><${Key} tone="bad">re-read<//>
    </div>
    <${Chart} label="The tokens of each request" height=${200} times=${column((request) => request.at)} format=${count} bars=${bars}
      marks=${[{ tone: "bad", values: column((request) => request.returns) }]}
      describe=${(index) => `${sent(requests[index])}\n${count(requests[index].cached)} read from the cache`} />`;
}

function Entry({ request, isOpened, onOpened }) {
  const { run, at, event, compaction, returns, status, error, tokens } = request;
  const title = compaction ? "Compacted" : returns ? "Re-read" : status === "error" ? "The request failed" : null;
  return html`<div class="stack savings-entry steady">
    <div class="row">
      <a class="small" href=${link("runs", run)}>${moment(at)}</a>
      ${title && html`<b>${title}</b>`}
      ${tokens !== undefined && title && html`<span>${sent(request)}</span>`}
      ${status === "error" && html`<${Badge} tone="bad">${error ?? "failed"}<//>`}
      ${compaction && html`<${Badge}>${compaction.cache_was_warm ? "broke the cache" : "no cache to break"}<//>`}
    </div>
    ${event && html`<p class="failure">${event}</p>`}
    ${compaction && html`
      <${Fates} steps=${compaction.steps} />
      <details open=${isOpened}>
        <summary onClick=${(click) => (click.preventDefault(), onOpened(!isOpened))}>What the agent was left with</summary>
        ${isOpened && html`<${LeftWith} run=${run} />`}
      </details>`}
  </div>`;
}

/** `steps` is like "dropped:1-9 cut:10-10 kept:11-12". */
function Fates({ steps }) {
  const spans = [...steps.matchAll(/(kept|cut|dropped):(\d+)-(\d+)/g)].map(([, fate, first, last]) => ({ fate, first, last, size: last - first + 1 }));
  const sum = (some) => some.reduce((total, span) => total + span.size, 0);
  const key = ([fate, [words, tone]]) => {
    const total = sum(spans.filter((span) => span.fate === fate));
    return total > 0 && html`<${Key} tone=${tone}>${plural(total, "step")} ${words}<//>`;
  };
  return html`
    <div class="savings-steps">${spans.map(({ fate, first, last, size }) => html`
      <i data-tone=${FATES[fate][1]} title="${size > 1 ? `Steps ${first}–${last}` : `Step ${first}`}: ${FATES[fate][0]}" style=${{ width: share(size, sum(spans)) }} />`)}
    </div>
    <div class="row small">${Object.entries(FATES).map(key)}</div>`;
}

function LeftWith({ run }) {
  const { data, error } = useLive(`api/savings/compactions/${run}`, {}, { isFinal: () => true });
  return html`<div class="messages left-with">
    <${Failure} error=${error} />
    ${data && (data.cards ? html`
      <p class="muted small">These messages took the place of the older history. The system prompt and the messages before and after them went unchanged.</p>
      ${data.cards.map((card) => html`<${Card} card=${card} />`)}`
      : html`<p class="notice warn">The text of this compaction is gone. The proxy deletes it once its conversation has been unused for --keep-days.</p>`)}
    ${data?.folder && html`<p class="muted small">The agent can read what was omitted in <code>${data.folder}</code></p>`}
  </div>`;
}
