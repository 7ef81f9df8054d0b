// What the proxy sent against what would have been sent, for each conversation and compaction.

import { get, latest } from "./api.js";
import { badge, empty, html, share, show, svg } from "./dom.js";
import { NONE, count, dollars, moment, percent, plural, roundStep } from "./format.js";

const FATES = { kept: "kept whole", cut: "shortened", dropped: "left out" };
const MOST_ENTRIES = 200;
const METHOD = "Savings are estimates, at each model's listed prices. Without the proxy, the agent is taken to have a perfect cache, "
  + "and to need none of the turns in which it went back for dropped text. Where a price is not known, cost is in uncached input tokens.";

export function savingsPage() {
  let wanted;
  const body = html("div.stack", { style: { gap: "14px" } });
  const refresh = latest(load, draw);

  async function load() {
    const summary = await get("api/savings");
    const { conversations } = summary;
    const chosen = conversations.find(({ id }) => encodeURIComponent(id) === wanted) ?? conversations[0];
    const detail = chosen && (await get("api/savings/requests", { conversation: chosen.id }));
    return { ...summary, chosen, ...detail };
  }

  function draw({ totals, count: all, conversations, chosen, requests }) {
    if (!chosen) {
      return show(body, empty("No conversation has passed the proxy", "Run your coding agent through it.", "orchestra wrap claude"));
    }
    const tile = (title, value, note) => html("section.card.tile", {}, html("h2", {}, title), html("strong", {}, value), html("span.muted.small", {}, note));
    const estimates = totals.estimates > 0 && ` ${plural(totals.estimates, "request")} reported no usage, so ours is an estimate.`;
    show(
      body,
      html(
        "div.tiles",
        {},
        tile("Net cost", net(totals), costs(totals)),
        tile("Tokens sent", count(totals.tokens), `in place of ${count(totals.plain_tokens)}`),
        tile("Cache reads", cacheReads(totals), "of the tokens sent"),
        tile("Compactions", count(totals.compactions), `in ${plural(totals.requests, "request")}; ${plural(totals.returns, "turn")} spent going back`),
      ),
      html("section.card.savings-list", {}, table(conversations, chosen), conversations.length < all && html("p.muted.small", {}, `The latest ${conversations.length} of ${count(all)}.`)),
      conversationCard(chosen, requests),
      html("p.muted.small", {}, METHOD, estimates),
    );
  }

  return {
    element: html("div.page", {}, html("h1", {}, "Savings"), body),
    refresh: (_, argument) => ((wanted = argument), refresh()),
  };
}

const cacheReads = ({ cached, tokens }) => percent(tokens ? cached / tokens : null);

const isPriced = ({ priced, requests }) => priced === requests;
const amounts = (sums) => (isPriced(sums) ? [sums.dollars, sums.plain_dollars] : [sums.cost, sums.plain_cost]);
const costs = (sums) => amounts(sums).map(isPriced(sums) ? dollars : count).join(" in place of ");

function net(sums) {
  const [cost, plain_cost] = amounts(sums);
  if (!plain_cost) return NONE;
  if (cost === plain_cost) return "No change";
  const text = `${Math.abs(100 * (1 - cost / plain_cost)).toFixed(1)}%`;
  return cost < plain_cost ? html("span.saved", {}, `${text} saved`) : html("span.lost", {}, `${text} lost`);
}

function table(conversations, chosen) {
  const numbers = ["Requests", "Compactions", "Tokens sent", "Without the proxy", "Cache reads", "Net cost"];
  const row = (entry) => html(
    "tr",
    { "aria-current": entry === chosen && "true" },
    html("td", {}, html("a", { href: `#/savings/${encodeURIComponent(entry.id)}`, title: entry.id }, entry.id.slice(0, 18)), " ", entry.events > 0 && badge(plural(entry.events, "event"), "warn"), entry.held_out > 0 && badge("held out")),
    html("td.muted.clip", {}, entry.model ?? NONE),
    html("td.muted", {}, moment(entry.latest, { precise: false })),
    [count(entry.requests), count(entry.compactions), count(entry.tokens), count(entry.plain_tokens), cacheReads(entry), net(entry)].map((value) => html("td.number", {}, value)),
  );
  const head = html("tr", {}, ["Conversation", "Model", "Latest"].map((name) => html("th", {}, name)), numbers.map((name) => html("th.number", {}, name)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, conversations.map(row)));
}

function conversationCard(conversation, requests) {
  const key = (name, text) => html(`span.muted.small.${name}`, {}, html("i.swatch"), text);
  const answered = requests.filter((request) => request.tokens !== undefined);
  const notable = requests.filter((request) => request.compaction || request.event).reverse();
  return html(
    "section.card.stack.savings-detail",
    {},
    html("div.row", {}, html("h2.grow.clip", {}, conversation.id), key("read", "read from the cache"), key("fresh", "sent afresh"), key("unsent", "not sent")),
    answered.length > 0 && requestChart(answered),
    notable.slice(0, MOST_ENTRIES).map(entry),
  );
}

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [1100, 210, 56, 8, 190];

function requestChart(requests) {
  const peak = requests.reduce((most, request) => Math.max(most, request.plain_tokens, request.tokens), 1);
  const step = roundStep(peak, 4);
  const levels = Array.from({ length: Math.ceil(peak / step) + 1 }, (_, index) => index * step);
  const slot = Math.min((WIDTH - LEFT) / requests.length, 40);
  const y = (tokens) => BOTTOM - ((BOTTOM - TOP) * tokens) / levels.at(-1);
  const bar = ({ at, tokens, cached, plain_tokens }, index) => {
    const part = (name, from, to) => to > from && svg("rect", { class: name, x: LEFT + slot * index, width: slot > 4 ? slot - 1.5 : slot, y: y(to), height: y(from) - y(to) });
    const title = `${moment(at)}\n${count(tokens)} sent, ${count(cached)} of them cached\n${count(plain_tokens)} without the proxy`;
    return svg("g", {}, part("read", 0, cached), part("fresh", cached, tokens), part("unsent", tokens, plain_tokens), svg("title", {}, title));
  };
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The tokens of each request" },
    levels.map((level) => [svg("line", { x1: LEFT, x2: WIDTH, y1: y(level), y2: y(level) }), svg("text", { x: LEFT - 7, y: y(level) + 3.5, "text-anchor": "end" }, count(level))]),
    requests.map(bar),
    svg("text", { x: LEFT, y: HEIGHT - 3 }, `${plural(requests.length, "request")} from ${moment(requests[0].at)}, sub-agents' included`),
  );
}

function entry({ run, at, event, compaction }) {
  const title = compaction && `Compacted ${count(compaction.tokens_before)} tokens to ${count(compaction.tokens_after)}`;
  return html(
    "div.stack.savings-entry",
    {},
    html("div.row", {}, html("a.small", { href: `#/runs/${run}` }, moment(at)), title && html("b", {}, title), compaction && badge(compaction.cache_was_warm ? "broke the cache" : "no cache to break")),
    event && html("p.failure", {}, event),
    compaction && kept(compaction),
  );
}

/** `steps` is like "dropped:1-9 cut:10-10 kept:11-12". */
function kept({ steps, files, notes, folder }) {
  const spans = [...steps.matchAll(/(kept|cut|dropped):(\d+)-(\d+)/g)].map(([, fate, first, last]) => ({ fate, size: last - first + 1, name: first === last ? first : `${first}–${last}` }));
  const sum = (some) => some.reduce((total, span) => total + span.size, 0);
  const piece = ({ fate, size, name }) => html(`i.${fate}`, { title: `${size > 1 ? "Steps" : "Step"} ${name}: ${FATES[fate]}`, style: { width: share(size, sum(spans)) } });
  const key = ([fate, words]) => {
    const own = spans.filter((span) => span.fate === fate);
    return own.length > 0 && html(`span.${fate}`, {}, html("i.swatch"), `${plural(sum(own), "step")} ${words}`, fate !== "dropped" && html("span.muted", {}, ` (${own.map((span) => span.name).join(", ")})`));
  };
  return [
    html("div.savings-steps", {}, spans.map(piece)),
    html("div.row.small", {}, Object.entries(FATES).map(key)),
    html("p.muted.small", {}, `Also kept: all that the person said, and the state of the work (${plural(files, "changed file")}, ${plural(notes, "note")}). The rest is in `, html("code", {}, folder)),
  ];
}
