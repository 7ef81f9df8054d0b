export const NONE = "–";

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const orNone = (format) => (value) => (value === null || value === undefined ? NONE : format(value));

export const count = orNone((value) => whole.format(value));
export const ratio = orNone((value) => value.toFixed(2));
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** A share that is not 0 or 1 is never rounded to either. */
export const percent = orNone((value) => {
  const size = Math.abs(100 * value);
  if (size < 10) return `${twoDigits.format(100 * value)}%`;
  return size > 99 && size < 100 ? `${Math.trunc(1000 * value) / 10}%` : `${whole.format(100 * value)}%`;
});
export const mean = orNone((value) => (value < 100 ? digits : whole).format(value));
export const dollars = orNone((value) => `$${value >= 1 || (value > 0 && digits.format(value).length < 4) ? cents.format(value) : digits.format(value)}`);

/** The cost of calls, some of which may have no known price. */
export function spending({ cost, unpriced_calls }) {
  if (!unpriced_calls) return dollars(cost);
  return cost ? `${dollars(cost)} + unknown` : "unknown";
}

export const signed = (format) => orNone((value) => `${value < 0 ? "−" : "+"}${format(Math.abs(value))}`);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** The label of a call to a hub model, as `chat SmolLM2` for `chat HuggingFaceTB/SmolLM2`. */
export const withoutOwner = (label) => label.replace(/^(chat|read|embed) \S*\//, "$1 ");

export const duration = orNone((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 0) return `−${duration(-seconds)}`;
  if (seconds < 0.0009995) return `${whole.format(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${digits.format(seconds * 1e3)} ms`;
  if (seconds < 1000) return `${digits.format(seconds)} s`;
  if (seconds < 10_800) return `${digits.format(seconds / 60)} min`;
  return `${digits.format(seconds / 3600)} h`;
});

/** The time of day, with the date unless it is today. */
export function moment(seconds, { precise = true, dated = false } = {}) {
  const date = new Date(seconds * 1000);
  const now = new Date();
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const day = !dated && date.toDateString() === now.toDateString() ? {} : { year, month: "short", day: "numeric" };
  const time = { hour: "2-digit", minute: "2-digit", second: precise ? "2-digit" : undefined };
  return date.toLocaleString(undefined, { ...day, ...time, hourCycle: "h23" });
}

/** The smallest round step (1, 2 or 5 times a power of ten) that covers `span` in `most` steps. */
export function roundStep(span, most) {
  const least = (span || 1e-3) / most;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}
