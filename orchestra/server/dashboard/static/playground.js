import { canvasPanel } from "./canvas.js";
import { compactionPanel } from "./compaction.js";
import { empty, html, show } from "./dom.js";

export function playgroundPage() {
  const element = html("div.page.playground");
  const [canvas, compaction] = [canvasPanel(), compactionPanel()];
  let drawn;

  function refresh({ serving, loading, model }) {
    const state = JSON.stringify([serving, loading, model]);
    if (state === drawn) return;
    drawn = state;
    if (!serving) {
      return show(element, empty("The playground needs an engine", "This dashboard only reads traces. Start the full server to generate and compact:", "orchestra serve"));
    }
    const noModel = loading
      ? empty("The model is loading", "The first start downloads it. This page updates when it is ready.")
      : empty("No model is loaded", "To watch a canvas denoise, start the server without --model none.");
    show(element, html("h1", {}, "Playground"), model ? canvas : html("section.card", {}, noModel), compaction);
  }

  return { element, refresh };
}
