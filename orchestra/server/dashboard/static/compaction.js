// Compacts a transcript, and shows it before and after.

import { request } from "./api.js";
import { traceLink } from "./canvas.js";
import { badge, facts, html, show } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { sampleTranscript } from "./sample.js";

const TONES = { kept: "good", cut: "warn", dropped: "bad" };
const ROLES = { system: "System prompt", person: "The person", agent: "Summary, or a shortened step" };

export function compactionPanel() {
  let chosen = { name: "sample.json", bytes: JSON.stringify(sampleTranscript()) };
  let running;

  const source = html("span.muted.clip.grow", {}, "A made-up sample is loaded.");
  const file = html("input", { type: "file", onchange: choose });
  const budget = html("input", { type: "number", min: 1, value: 1000, required: true });
  const button = html("button.primary", {}, "Compact");
  const result = html("div.stack");

  function choose() {
    const [picked] = file.files;
    if (!picked) return;
    running?.abort();
    // A browser refuses to read a file that changed after it was chosen, as a live log does.
    chosen = { name: picked.name, bytes: picked.arrayBuffer() };
    file.value = ""; // so that the same file can be chosen again
    show(source, `${picked.name}, as of ${new Date().toLocaleTimeString()}`);
    show(result);
  }

  async function compact({ name, bytes }) {
    const options = { method: "POST", body: await bytes, signal: running.signal };
    const found = await (await request(`api/compaction?budget=${Number(budget.value)}`, options)).json();
    const saved = facts([["Tokens before", count(found.tokens_before)], ["Tokens after", count(found.tokens_after)], ["Saved", percent(1 - found.tokens_after / found.tokens_before)]]);
    return [
      html("div.row", {}, saved, html("span.grow"), takeAway(found.result, `${name.replace(/\.[^.]*$/, "")}.compacted.json`), traceLink(found.run)),
      found.warnings.map((warning) => html("p.warning", {}, warning)),
      html("div.sides", {}, html("h2", {}, "Before"), html("h2", {}, "After"), found.rows.map(row)),
    ];
  }

  async function submit(event) {
    event.preventDefault();
    [button.disabled, running] = [true, new AbortController()];
    show(result, html("p.muted", {}, "Compacting…"));
    show(result, await compact(chosen).catch((error) => error.name !== "AbortError" && html("p.failure", { role: "alert" }, error.message)));
    button.disabled = false;
  }

  return html(
    "form.card.stack",
    { onsubmit: submit },
    html("h2", {}, "Compact a transcript"),
    html("div.row", {}, button, html("label.muted", {}, "Token budget", budget), html("label.button", {}, "Choose a transcript or log…", file), source),
    result,
  );
}

function takeAway(text, name) {
  async function copy({ target }) {
    // Browsers offer the clipboard only on localhost and over HTTPS.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    show(target, copied ? "Copied" : "The browser refused: download it");
  }

  function download() {
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    html("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  }

  return [html("button", { type: "button", onclick: copy }, "Copy"), html("button", { type: "button", onclick: download }, "Download")];
}

function row({ before, after }) {
  const groups = [];
  for (const turn of before) {
    if (turn.fate !== "dropped") groups.push(turn);
    else if (Array.isArray(groups.at(-1))) groups.at(-1).push(turn);
    else groups.push([turn]);
  }
  return [
    html("div.messages.before", {}, groups.map((group) => (Array.isArray(group) ? gap(group) : card(group)))),
    html("div.messages.after", {}, after.map(card)),
  ];
}

/** Dropped steps, drawn when they are opened. */
function gap(turns) {
  const [first, last] = [turns[0].number, turns.at(-1).number];
  const inside = html("div.messages");
  const title = html("summary", {}, html("b", {}, first === last ? `Step ${first} ` : `Steps ${first}-${last} `), badge("dropped", TONES.dropped));
  return html("details.message.bad.gap", { ontoggle: () => show(inside, turns.map(card)) }, title, inside);
}

function card({ role, number, fate, text, more }) {
  return html(
    `div.message.${TONES[fate] ?? (role === "agent" && !number ? "accent" : "plain")}`,
    {},
    html("div.row.small", {}, html("b.grow", {}, number ? `Step ${number}` : ROLES[role]), fate && badge(fate, TONES[fate])),
    html("pre", {}, text, more > 0 && `\n… and ${plural(more, "more character")}`),
  );
}
