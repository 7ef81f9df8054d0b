// Traced text is untrusted. It reaches the page only through these functions, as text nodes.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return show(element, children);
}

/** Replaces an element's children. Lists are flattened, and absent children are skipped. */
export function show(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** `html("p.muted.small", {title: "…"}, "text", child)` */
export function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function select(label, options, onchange) {
  const children = options.map(([value, text]) => html("option", { value }, text));
  return html("select", { "aria-label": label, onchange }, children);
}

export function empty(title, text, command) {
  return html("div.empty", {}, html("h2", {}, title), html("p", {}, text), command && html("pre", {}, command));
}

export function facts(pairs) {
  const fact = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl.facts", {}, pairs.filter(Boolean).map(fact));
}

/** The first column is a name, and the rest are figures. */
export function table(headings, rows) {
  const line = (tag, cells) => html("tr", {}, cells.map((cell, index) => html(index ? `${tag}.number` : tag, {}, cell)));
  return html("div.figures", {}, html("table", {}, html("thead", {}, line("th", headings)), html("tbody", {}, rows.map((row) => line("td", row)))));
}

export const badge = (text, tone = "plain") => html(`span.badge.${tone}`, {}, text);

const STATUSES = { ok: ["ok", "good"], running: ["running", "accent"], cancelled: ["cancelled"], timeout: ["timed out", "bad"], interrupted: ["interrupted", "bad"] };
export const statusBadge = (status) => badge(...(STATUSES[status] ?? ["failed", "bad"]));

export const share = (part, whole) => `${(100 * part) / (whole || 1)}%`;
