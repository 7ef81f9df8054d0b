// Generates text with `diffusing`, and plays its canvases slowly enough to follow.

import { events, post } from "./api.js";
import { facts, html, select, show } from "./dom.js";
import { count, ratio } from "./format.js";

const PROMPT = `Rewrite this note with its spelling corrected:

The nightly build faild twice becuase the package cache was full. We cleared the cache, raised its limit to 50 GB and ran the build again. All 412 tests now pas, and the release will go out on Thursday morning as planed.`;
const KEYS = [["noise", "noise"], ["draft", "draft"], ["pinned", "pinned"], ["fresh", "accepted"]];

export function canvasPanel() {
  let frames = []; // {text: what is committed, cells: the open positions after it}
  let running;
  let player;

  const prompt = html("textarea", { rows: 4, required: true, "aria-label": "Prompt" }, PROMPT);
  const limit = html("input", { type: "number", min: 1, max: 4096, value: 96, required: true });
  const speed = select("Speed", [[120, "Slow motion"], [0, "Real time"]]);
  const button = html("button.primary", {}, "Generate");
  const canvas = html("pre.canvas", { "data-hint": "Each pass drafts several tokens at once, accepts some, and turns the rest back into noise." });
  const scrubber = html("input.grow", { type: "range", min: 0, max: 0, value: 0, disabled: true, "aria-label": "Frame", oninput: scrub });
  const position = html("span.muted.small.number");
  const outcome = html("div.row");

  function draw(index) {
    const { text, cells } = frames[index];
    const old = frames.findLast((frame, at) => at < index && frame.text !== text)?.text ?? "";
    const fresh = index < frames.length - 1 || running ? text.slice(old.length) : "";
    const cell = (state, content) => html("span", { class: `cell ${state}` }, content.replaceAll("\n", "↵\n"));
    show(canvas, text.slice(0, text.length - fresh.length), fresh && cell("fresh", fresh), cells.map((open) => cell(open.state, open.text)));
    Object.assign(scrubber, { disabled: false, max: frames.length - 1, value: index });
    show(position, `frame ${index + 1} of ${frames.length}`);
  }

  function play(index) {
    const pause = Number(speed.value);
    if (index < frames.length) {
      if (!pause) index = frames.length - 1;
      draw(index++);
    } else if (!running) {
      return frames.length && draw(frames.length - 1);
    }
    player = setTimeout(play, pause || 16, index);
  }

  function scrub() {
    clearTimeout(player);
    draw(Number(scrubber.value));
  }

  async function generate() {
    const messages = [{ role: "user", content: prompt.value }];
    const body = { messages, max_tokens: Number(limit.value), stream: true, diffusing: true, stream_options: { include_usage: true } };
    const response = await post("v1/chat/completions", body, running.signal);
    for await (const event of events(response)) {
      if (event.diffusion_meta) {
        const [whole, cells] = [event.choices[0].delta.content, event.diffusion_meta.canvas];
        const open = cells.reduce((length, cell) => length + cell.text.length, 0);
        frames.push({ text: whole.slice(0, whole.length - open), cells });
      }
      if (event.usage) show(outcome, figures(event), html("span.grow"), traceLink(response));
    }
  }

  async function submit(event) {
    event.preventDefault();
    if (running) return running.abort();
    [frames, running] = [[], new AbortController()];
    [canvas, outcome, position].forEach((element) => show(element));
    scrubber.disabled = true;
    show(button, "Stop");
    clearTimeout(player);
    play(0);
    await generate().catch((error) => error.name !== "AbortError" && show(outcome, html("p.failure", { role: "alert" }, error.message)));
    running = null;
    show(button, "Generate");
  }

  return html(
    "form.card.stack",
    { onsubmit: submit },
    html("h2", {}, "Watch a canvas denoise"),
    prompt,
    html("div.row", {}, button, html("label.muted", {}, "Most tokens", limit), speed, html("span.grow"), html("span.row.keys.small", {}, KEYS.map(([state, name]) => html(`span.cell.${state}`, {}, name)))),
    canvas,
    html("div.row", {}, scrubber, position),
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

export function traceLink(response) {
  const id = response.headers.get("x-run-id");
  return id && html("a", { href: `#/runs/${id}` }, "Open the trace →");
}
