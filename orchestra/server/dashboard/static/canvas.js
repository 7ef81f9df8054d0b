// Generates text with `diffusing`, and plays its canvases slowly enough to follow.

import { events, post } from "./api.js";
import { badge, facts, html, select, show } from "./dom.js";
import { count, ratio } from "./format.js";

const PROMPT = `Rewrite this note with its spelling corrected:

The nightly build faild twice becuase the package cache was full. We cleared the cache, raised its limit to 50 GB and ran the build again. All 412 tests now pas, and the release will go out on Thursday morning as planed.`;
const HINT = "Each pass drafts several tokens at once, accepts some, and turns the rest back into noise.";
const KEYS = [["noise", "noise"], ["draft", "draft"], ["pinned", "pinned"], ["fresh", "accepted"]];

export function canvasPanel() {
  let frames = []; // {text: what is committed, cells: the open positions after it}
  let running;
  let player; // its timer, while it plays
  let shown = -1;

  const prompt = html("textarea", { rows: 4, required: true, "aria-label": "Prompt" }, PROMPT);
  const limit = html("input", { type: "number", min: 1, max: 4096, value: 96, required: true });
  const speed = select("Speed", [[120, "Slow motion"], [0, "Real time"]]);
  const button = html("button.primary", {}, "Generate");
  const canvas = html("pre.canvas", { "data-hint": HINT });
  const scrubber = html("input.grow", { type: "range", min: 0, max: 0, value: 0, disabled: true, "aria-label": "Frame", oninput: scrub });
  const toggle = html("button", { type: "button", disabled: true, onclick: () => (player ? pause() : play(shown + 1 < frames.length || running ? shown + 1 : 0)) }, "Play");
  const position = html("span.muted.small.number");
  const outcome = html("div.row");

  function draw(index) {
    const { text, cells } = frames[index];
    const old = frames.findLast((frame, at) => at < index && frame.text !== text)?.text ?? "";
    const fresh = index < frames.length - 1 || running ? text.slice(old.length) : "";
    const cell = (state, content) => html("span", { class: `cell ${state}` }, content.replaceAll("\n", "↵\n"));
    show(canvas, text.slice(0, text.length - fresh.length), fresh && cell("fresh", fresh), cells.map((open) => cell(open.state, open.text)));
    shown = index;
    drawControls();
  }

  function drawControls() {
    Object.assign(scrubber, { disabled: !frames.length, max: Math.max(frames.length - 1, 0), value: shown });
    toggle.disabled = !frames.length;
    show(toggle, player ? "Pause" : "Play");
    show(button, running ? "Stop" : "Generate");
    show(position, frames.length && shown >= 0 && `frame ${shown + 1} of ${frames.length}`);
    canvas.dataset.hint = running ? "Reading the prompt…" : HINT;
  }

  function play(index) {
    const delay = Number(speed.value);
    if (index >= frames.length && !running) return pause(frames.length - 1);
    if (!delay) index = Math.max(index, frames.length - 1);
    player = setTimeout(play, delay || 16, index + (index < frames.length));
    if (index < frames.length) draw(index);
    else drawControls();
  }

  function pause(index = shown) {
    clearTimeout(player);
    player = null;
    if (index >= 0) draw(index);
    else drawControls();
  }

  function scrub() {
    pause(Number(scrubber.value));
  }

  async function generate() {
    const messages = [{ role: "user", content: prompt.value }];
    const body = { messages, max_tokens: Number(limit.value), stream: true, diffusing: true, stream_options: { include_usage: true } };
    const response = await post("v1/chat/completions", body, running.signal);
    let isCut = false;
    for await (const event of events(response)) {
      isCut ||= event.choices[0]?.finish_reason === "length";
      if (event.diffusion_meta) {
        const [whole, cells] = [event.choices[0].delta.content, event.diffusion_meta.canvas];
        const open = cells.reduce((length, cell) => length + cell.text.length, 0);
        frames.push({ text: whole.slice(0, whole.length - open), cells });
        drawControls();
      }
      if (event.usage) show(outcome, figures(event), isCut && badge("Cut off at the token limit", "warn"), html("span.grow"), traceLink(response.headers.get("x-run-id")));
    }
  }

  async function submit(event) {
    event.preventDefault();
    if (running) return running.abort();
    pause();
    [frames, shown, running] = [[], -1, new AbortController()];
    [canvas, outcome].forEach((element) => show(element));
    play(0);
    const failure = await generate().catch((error) => error);
    running = null;
    if (failure) {
      show(outcome, failure.name === "AbortError" ? badge("Stopped", "warn") : html("p.failure", { role: "alert" }, failure.message));
      pause();
    }
    drawControls();
  }

  return html(
    "form.card.stack",
    { onsubmit: submit },
    html("h2", {}, "Watch a canvas denoise"),
    prompt,
    html("div.row", {}, button, html("label.muted", {}, "Most tokens", limit), speed, html("span.grow"), html("span.row.keys.small", {}, KEYS.map(([state, name]) => html(`span.cell.${state}`, {}, name)))),
    canvas,
    html("div.row", {}, toggle, scrubber, position),
    outcome,
  );
}

function figures({ usage, timings }) {
  return facts([
    ["Tokens", count(usage.completion_tokens)],
    usage.passes && ["Passes", count(usage.passes)],
    usage.passes && ["Tokens per pass", ratio(usage.completion_tokens / usage.passes)],
    timings.denoise && ["Tokens per second", count(usage.completion_tokens / timings.denoise)],
  ]);
}

export function traceLink(id) {
  return id && html("a", { href: `#/runs/${id}` }, "Open the trace →");
}
