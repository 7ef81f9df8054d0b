// Compacts a transcript, and shows it before and after.

import { useMemo, useState } from "preact/hooks";
import { choose } from "./address.js";
import { json, request } from "./api.js";
import { LinkedField, Outcome, RunButtons, useAttempt } from "./attempt.js";
import { Card, FoldedCards } from "./cards.js";
import { count, percent } from "./format.js";
import { sampleTranscript } from "./sample.js";
import { Facts, html } from "./ui.js";

let picked; // the file's `name` and `bytes`, and the `time` at which they were read

export function CompactionPanel({ query }) {
  const [attempt, start, clear] = useAttempt("compaction");
  const { found, name, stop } = attempt;
  const isMissing = Boolean(query.file) && picked?.name !== query.file;

  function pick({ target }) {
    const [file] = target.files;
    if (!file) return;
    // A browser refuses to read a file that changed after it was chosen, as a live log does.
    picked = { name: file.name, bytes: file.arrayBuffer(), time: new Date().toLocaleTimeString() };
    target.value = ""; // so that the same file can be chosen again
    clear();
    choose({ file: file.name });
  }

  function submit(event) {
    event.preventDefault();
    if (isMissing) return;
    const { name, bytes } = query.file ? picked : { name: "sample.json", bytes: JSON.stringify(sampleTranscript()) };
    const path = `api/compaction?budget=${Number(event.target.elements.budget.value)}`;
    start(async (options, update) => void update({ name, found: await json(await request(path, { ...options, method: "POST", body: await bytes })) }));
  }

  const sides = useMemo(() => found && html`<div class="sides steady">
    <h2>Before</h2><h2>After</h2>
    ${found.rows.map(({ before, after }) => html`
      <div class="messages before"><${FoldedCards} cards=${before} /></div>
      <div class="messages after">${after.map((card) => html`<${Card} card=${card} />`)}</div>`)}
  </div>`, [found]);
  return html`<form class="card stack" onSubmit=${submit}>
    <h2>Compact a transcript</h2>
    <div class="row">
      <${RunButtons} attempt=${attempt}>Compact<//>
      <label class="muted">Token budget<${LinkedField} name="budget" query=${query} preset="1000" type="number" min="1" required /></label>
      <label class="button">Choose a transcript or log…<input type="file" onChange=${pick} /></label>
      ${!isMissing && html`<span class="muted name">${query.file ? `${picked.name}, as of ${picked.time}` : "A made-up sample is loaded."}</span>`}
      ${query.file && html`<button type="button" class="link" onClick=${() => (clear(), choose({ file: null }))}>Use the sample</button>`}
    </div>
    ${isMissing && html`<p class="notice warn">A link cannot hold a file. Choose ${query.file} again to compact it.</p>`}
    ${stop && html`<p class="muted">Compacting…</p>`}
    <${Outcome} attempt=${attempt}>${found && html`
      <${Facts} pairs=${[["Tokens before", count(found.tokens_before)], ["Tokens after", count(found.tokens_after)], ["Saved", percent(1 - found.tokens_after / found.tokens_before)]]} />
      <${TakeAway} text=${found.result} name="${name.replace(/\.[^.]*$/, "")}.compacted.json" />`}
    <//>
    ${found?.warnings.map((warning) => html`<p class="warning">${warning}</p>`)}
    ${sides}
  </form>`;
}

function TakeAway({ text, name }) {
  const [label, setLabel] = useState("Copy");

  async function copy() {
    // Browsers offer the clipboard only on localhost and over HTTPS.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    setLabel(copied ? "Copied" : "The browser refused: download it");
  }

  function download() {
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    URL.revokeObjectURL(href);
  }

  return html`<span class="row take-away"><button type="button" onClick=${copy}>${label}</button><button type="button" onClick=${download}>Download</button></span>`;
}
