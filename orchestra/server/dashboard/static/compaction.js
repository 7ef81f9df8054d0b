// Compacts a transcript, and shows it before and after.

import { post, request } from "./api.js";
import { traceLink } from "./canvas.js";
import { badge, facts, html, show } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { sampleTranscript } from "./sample.js";

const MOST_MESSAGES = 2000;
const MOST_CHARACTERS = 6000;

export function compactionPanel() {
  let transcript = new Blob([JSON.stringify(sampleTranscript())]);

  const source = html("span.muted.clip.grow", {}, "A made-up sample is loaded.");
  const file = html("input", { type: "file", onchange: choose });
  const budget = html("input", { type: "number", min: 1, value: 1000, required: true });
  const button = html("button.primary", {}, "Compact");
  const result = html("div.stack");

  function choose() {
    if (!file.files.length) return;
    transcript = file.files[0];
    show(source, transcript.name);
  }

  async function compact() {
    const before = await (await request("api/transcript", { method: "POST", body: transcript })).json();
    const response = await post("v1/agents/compactor", { messages: before, budget: Number(budget.value) });
    const { messages, tokens_before, tokens_after, warnings = [] } = await response.json();
    const [old, kept] = [before, messages].map((body) => body.messages ?? body.input ?? body);
    const saved = facts([["Tokens before", count(tokens_before)], ["Tokens after", count(tokens_after)], ["Saved", percent(1 - tokens_after / tokens_before)]]);
    return [
      html("div.row", {}, saved, html("span.grow"), traceLink(response)),
      warnings.map((warning) => html("p.muted", {}, warning)),
      html("div.sides", {}, side("Before", old, kept, "condensed", "warn"), side("After", kept, old, "rewritten", "accent")),
    ];
  }

  async function submit(event) {
    event.preventDefault();
    button.disabled = true;
    show(result, html("p.muted", {}, "Compacting…"));
    show(result, await compact().catch((error) => html("p.failure", { role: "alert" }, error.message)));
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

function side(title, messages, others, change, tone) {
  const unchanged = new Set(others.map((message) => JSON.stringify(message)));
  const card = (message) => {
    const isChanged = !unchanged.has(JSON.stringify(message));
    const text = textOf(message);
    const rest = text.length - MOST_CHARACTERS;
    return html(
      isChanged ? `div.message.${tone}` : "div.message",
      {},
      html("div.row.small", {}, html("b.grow", {}, String(message.role ?? message.type)), isChanged ? badge(change, tone) : badge("verbatim")),
      html("pre", {}, text.slice(0, MOST_CHARACTERS), rest > 0 && `\n… and ${plural(rest, "more character")}`),
    );
  };
  const hidden = messages.length - MOST_MESSAGES;
  return html(
    "section.stack",
    {},
    html("h2", {}, `${title} `, html("span.muted.small", {}, plural(messages.length, "message"))),
    html("div.messages", {}, messages.slice(0, MOST_MESSAGES).map(card), hidden > 0 && html("p.muted", {}, `… and ${count(hidden)} more`)),
  );
}

/** The readable part of a message, block or item, in the Chat, Responses or Anthropic format. */
function textOf(value) {
  if (typeof value !== "object" || value === null) return String(value ?? "");
  if (Array.isArray(value)) return value.map(textOf).filter(Boolean).join("\n");
  const call = value.function ?? value;
  const given = call.arguments ?? call.input;
  if (call.name && given !== undefined) return `${call.name}(${typeof given === "string" ? given : JSON.stringify(given)})`;
  return textOf([value.text, value.thinking, value.content, value.output, value.tool_calls]) || (value.type ? `[${value.type}]` : "");
}
