// Fills a record from a text, and plays its slots settling.

import { choose } from "./address.js";
import { json, post } from "./api.js";
import { LinkedField, Outcome, RunButtons, useAttempt, usePlayer } from "./attempt.js";
import { percent } from "./format.js";
import { Badge, LongText, Select, html, share } from "./ui.js";

const TEXT = "Hello, this is Maria Lopez. I would like a table for 4 at Casa Verde in Lisbon, if you have one free.";
const SCHEMA = `{
  "type": "object",
  "properties": {
    "name": {"type": ["string", "null"], "description": "Who is booking"},
    "restaurant": {"type": ["string", "null"], "description": "The restaurant's name"},
    "city": {"type": ["string", "null"]},
    "party_size": {"type": ["integer", "null"], "description": "How many people"},
    "phone": {"type": ["string", "null"], "description": "A phone number"}
  }
}`;
const FRAME_MS = 700;
const COLOURS = 6;

export function RecordPanel({ query, skills }) {
  const [attempt, start, clear] = useAttempt("record");
  const skill = query.skill ?? skills[0] ?? "";
  const isMissing = skill && !skills.includes(skill);
  const { text, output, canvases = [] } = attempt;
  const [index, player] = usePlayer(output ? canvases.length + 1 : 0, FRAME_MS, attempt.trace);

  function submit(event) {
    event.preventDefault();
    const fields = event.target.elements;
    const text = fields.text.value;
    choose({ skill });
    start(async (options, update) => {
      const body = skill ? { text } : { text, schema: parsed(fields.schema.value) };
      update({ text, ...(await json(await post(`api/record?${new URLSearchParams({ skill })}`, body, options))) });
    });
  }

  const options = [...skills.map((name) => [name, `Skill: ${name}`]), ["", "Your own schema"], ...(isMissing ? [[skill, `Skill: ${skill} (not served)`]] : [])];
  return html`<form class="card stack record" onSubmit=${submit}>
    <div class="row">
      <h2 class="grow whole">Fill a record</h2>
      <${Select} label="Skill or schema" options=${options} value=${skill} onValue=${(name) => (clear(), choose({ skill: name ?? "" }))} />
    </div>
    ${isMissing && html`<p class="notice warn">This server has no skill ${skill}. Serve it with --skill, or choose another.</p>`}
    <div class=${skill ? "stack" : "pair"}>
      <label class="stack tight"><span class="muted small">Text</span>
        <${LinkedField} as="textarea" name="text" query=${query} preset=${skill ? "" : TEXT} rows=${skill ? 3 : 10} required aria-label="Text" placeholder="Type a text like those that the skill was taught on" />
      </label>
      ${!skill && html`<label class="stack tight"><span class="muted small">JSON Schema</span>
        <${LinkedField} as="textarea" class="code" name="schema" query=${query} preset=${SCHEMA} rows="10" required spellcheck=${false} aria-label="JSON Schema" />
      </label>`}
    </div>
    <div class="row">
      <${RunButtons} attempt=${attempt}>Fill<//>
      <span class="muted small">${attempt.stop ? "Working. The first record also loads the model…" : !skills.length && "To pick a taught skill here, start the server with --skill DIR."}</span>
    </div>
    ${canvases.length > 0 && player}
    ${output && html`<${Record} text=${text} output=${output} cells=${canvases[index]} />`}
    <${Outcome} attempt=${attempt} />
  </form>`;
}

function parsed(schema) {
  try {
    return JSON.parse(schema);
  } catch (error) {
    throw Object.assign(new Error(`The schema is not JSON. ${error.message}`), { isUnsent: true });
  }
}

/** With `cells`, one canvas on the way. Without, the record that came of them. */
function Record({ text, output, cells }) {
  const { spans, confidence, unsure, notes, value } = output;
  const paths = Object.keys({ ...confidence, ...spans });
  const fields = paths.filter((path) => Object.hasOwn(spans, path) || !paths.some((other) => other.startsWith(`${path}.`)));
  const isWithin = (path, outer) => path === outer || path.startsWith(`${outer}.`);
  const colourOf = (path) => Object.keys(spans).indexOf(path) % COLOURS;
  const holds = (cell, span) => cell.state === "settled" && cell.text.includes(span.text);
  // While a canvas is shown, a span is marked only once a slot holds its words.
  const marked = Object.entries(spans).filter(([, span]) => !cells || cells.some((cell) => holds(cell, span)));

  const slot = (name, state, path, shown, rest) => html`<div class="slot ${state}" data-colour=${colourOf(path)}>
    <span class="name">${name}</span><span class="value">${shown}</span>${rest}
  </div>`;
  const final = (path) => {
    const sureness = confidence[paths.filter((outer) => isWithin(path, outer) && Object.hasOwn(confidence, outer)).sort().at(-1)];
    const isUnsure = unsure.some((name) => isWithin(path, name));
    const held = typeof value === "object" ? path.split(".").reduce((inner, key) => inner?.[key], value) : value;
    return slot(path, "final", path, JSON.stringify(held ?? null), html`<span class="sureness ${isUnsure ? "unsure" : ""}">
      <span class="meter"><i style=${{ width: share(sureness ?? 0, 1) }} /></span>
      <span class="number">${percent(sureness)}</span>
      <${Badge} tone=${isUnsure ? "warn" : "good"}>${isUnsure ? "unsure" : "sure"}<//>
    </span>`);
  };
  const open = (cell) => {
    const path = marked.find(([, span]) => holds(cell, span))?.[0];
    return slot(cell.slot, cell.state, path, cell.state === "noise" ? "" : cell.text || "null", html`<span class="sureness muted small">${cell.state}</span>`);
  };
  return html`
    <pre class="canvas source">${highlighted(text, marked, colourOf)}</pre>
    <div class="slots">${cells ? cells.map(open) : fields.map(final)}</div>
    ${!cells && html`
      ${notes.map((note) => html`<p class="warning">${note}</p>`)}
      <details><summary>The record as JSON</summary><div class="message"><${LongText} text=${JSON.stringify(value, null, 2)} startsWhole /></div></details>`}`;
}

/** Offsets count code points, as Python's do. Of spans that overlap, the earlier is marked. */
function highlighted(text, spans, colourOf) {
  const [characters, parts] = [Array.from(text), []];
  let at = 0;
  for (const [path, { start, end }] of spans.toSorted(([, a], [, b]) => a.start - b.start)) {
    if (start < at) continue;
    parts.push(characters.slice(at, start).join(""), html`<mark key=${path} data-colour=${colourOf(path)} title=${path}>${characters.slice(start, end).join("")}</mark>`);
    at = end;
  }
  return [...parts, characters.slice(at).join("")];
}
