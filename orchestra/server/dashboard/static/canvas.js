// Generates text with `diffusing`, and plays its canvases slowly enough to follow.

import { choose } from "./address.js";
import { events, post } from "./api.js";
import { LinkedField, Outcome, RunButtons, useAttempt, usePlayer } from "./attempt.js";
import { count, ratio } from "./format.js";
import { Badge, Facts, Select, html } from "./ui.js";

const PROMPT = `Rewrite this note with its spelling corrected:

The nightly build faild twice becuase the package cache was full. We cleared the cache, raised its limit to 50 GB and ran the build again. All 412 tests now pas, and the release will go out on Thursday morning as planed.`;
const HINT = "Each pass judges several drafted tokens at once, accepts some, and drafts the rest again.";
const KEYS = [["noise", "noise"], ["draft", "draft"], ["pinned", "pinned"], ["fresh", "accepted"]];
const SLOW_MS = 120;

export function CanvasPanel({ query }) {
  const [attempt, start] = useAttempt("canvas");
  const { frames = [], figures, isCut, stop } = attempt; // a frame is the committed `text`, and the open `cells` after it
  const [index, player] = usePlayer(frames.length, query.speed ? 0 : SLOW_MS, attempt.trace);

  function submit(event) {
    event.preventDefault();
    const { prompt, tokens } = event.target.elements;
    const messages = [{ role: "user", content: prompt.value }];
    const body = { messages, max_tokens: Number(tokens.value), stream: true, diffusing: true, stream_options: { include_usage: true } };
    start(async (options, update) => {
      const frames = [];
      for await (const event of events(await post("v1/chat/completions", body, options))) {
        if (event.diffusion_meta) {
          const [whole, cells] = [event.choices[0].delta.content, event.diffusion_meta.canvas];
          frames.push({ text: whole.slice(0, whole.length - cells.reduce((length, cell) => length + cell.text.length, 0)), cells });
          update({ frames });
        }
        if (event.choices[0]?.finish_reason === "length") update({ isCut: true });
        if (event.usage) update({ figures: event });
      }
    });
  }

  return html`<form class="card stack" onSubmit=${submit}>
    <h2>Watch text being written</h2>
    <${LinkedField} as="textarea" name="prompt" query=${query} preset=${PROMPT} rows="4" required aria-label="Prompt" />
    <div class="row">
      <${RunButtons} attempt=${attempt}>Generate<//>
      <label class="muted">Most tokens<${LinkedField} name="tokens" query=${query} preset="96" type="number" min="1" max="4096" required /></label>
      <${Select} label="Speed" options=${[["", "Slow motion"], ["real", "Real time"]]} value=${query.speed} onValue=${(speed) => choose({ speed })} />
      <span class="grow" />
      <span class="row keys small">${KEYS.map(([state, name]) => html`<span class="cell ${state}">${name}</span>`)}</span>
    </div>
    <pre class="canvas" data-hint=${stop ? "Reading the prompt…" : HINT}>${frames.length > 0 && cellsOf(frames, index, Boolean(stop))}</pre>
    ${player}
    <${Outcome} attempt=${attempt}>
      ${figures && html`<${Figures} ...${figures} />`}
      ${isCut && html`<${Badge} tone="warn">Cut off at the token limit<//>`}
    <//>
  </form>`;
}

function cellsOf(frames, index, isRunning) {
  const { text, cells } = frames[index];
  const old = frames.findLast((frame, at) => at < index && frame.text !== text)?.text ?? "";
  const fresh = index < frames.length - 1 || isRunning ? text.slice(old.length) : "";
  const cell = (state, content) => html`<span class="cell ${state}">${content.replaceAll("\n", "↵\n")}</span>`;
  return [text.slice(0, text.length - fresh.length), fresh && cell("fresh", fresh), cells.map((open) => cell(open.state, open.text))];
}

const Figures = ({ usage, timings }) => html`<${Facts} pairs=${[
  ["Tokens", count(usage.completion_tokens)],
  usage.passes && ["Passes", count(usage.passes)],
  usage.passes && ["Tokens per pass", ratio(usage.completion_tokens / usage.passes)],
  timings.denoise && ["Tokens per second", count(usage.completion_tokens / timings.denoise)],
]} />`;
