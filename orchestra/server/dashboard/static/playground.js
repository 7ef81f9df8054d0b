import { CanvasPanel } from "./canvas.js";
import { CompactionPanel } from "./compaction.js";
import { RecordPanel } from "./record.js";
import { Empty, html } from "./ui.js";

export function PlaygroundPage({ query, server }) {
  if (!server.serving) {
    return html`<${Empty} title="The playground needs an engine" command="orchestra serve">
      This dashboard only reads traces. Start the full server to fill records, generate and compact:
    <//>`;
  }
  const noModel = server.loading
    ? html`<${Empty} title="The model is loading">The first start downloads it. This page updates when it is ready.<//>`
    : html`<${Empty} title="No model is loaded">To watch text being written, start the server without --model none.<//>`;
  return html`<div class="page playground">
    <h1>Playground</h1>
    <${RecordPanel} query=${query} skills=${server.skills} />
    ${server.model ? html`<${CanvasPanel} query=${query} />` : html`<section class="card">${noModel}</section>`}
    <${CompactionPanel} query=${query} />
  </div>`;
}
