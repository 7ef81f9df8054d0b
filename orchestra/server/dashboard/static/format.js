export const NONE = "–";

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const orNone = (format) => (value) => (value === null || value === undefined ? NONE : format(value));

export const count = orNone((value) => whole.format(value));
export const ratio = orNone((value) => value.toFixed(2));
export const percent = orNone((value) => `${Math.round(100 * value)}%`);
export const dollars = orNone((value) => `$${value >= 1 ? value.toFixed(2) : digits.format(value)}`);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** The label of a call to a hub model, as `chat SmolLM2` for `chat HuggingFaceTB/SmolLM2`. */
export const withoutOwner = (label) => label.replace(/^(chat|read|embed) \S*\//, "$1 ");

export const duration = orNone((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 0.0009995) return `${whole.format(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${digits.format(seconds * 1e3)} ms`;
  if (seconds < 1000) return `${digits.format(seconds)} s`;
  return `${digits.format(seconds / 60)} min`;
});

/** The time of day, with the date unless it is today. */
export function moment(seconds, { precise = true } = {}) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const time = { hour: "2-digit", minute: "2-digit", second: precise ? "2-digit" : undefined };
  return date.toLocaleString(undefined, { ...day, ...time, hourCycle: "h23" });
}

/** The smallest round step (1, 2 or 5 times a power of ten) that covers `span` in `most` steps. */
export function roundStep(span, most) {
  const least = (span || 1e-3) / most;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}
