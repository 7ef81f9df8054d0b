// The address holds a page's choices, so that they can be shared: #/PAGE/ARGUMENT?NAME=VALUE

export function address() {
  const [path, query] = location.hash.split(/\?(.*)/s);
  const [, page, argument] = path.split("/");
  return { page, argument: argument || undefined, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(page, argument, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${page}${argument ? `/${argument}` : ""}${given && `?${given}`}`;
}

/** Changes some choices of this page, without adding to the browser's history. */
export function choose(page, changes, argument) {
  location.replace(link(page, argument, { ...address().query, ...changes }));
}

/** Shows the address's value in a control, unless the person is typing in it. */
export function reflect(control, value) {
  if (control.tagName === "SELECT" || control !== document.activeElement) control.value = value ?? "";
}

export const PERIODS = [[900, "15 minutes"], [3600, "hour"], [86400, "day"], [604800, "week"]];
export const lastPeriods = (all) => [["", all], ...PERIODS.map(([seconds, name]) => [seconds, `Last ${name}`])];

// The address has seconds since the epoch, which mean the same in every time zone.
export const secondsOf = (input) => input.value && String(new Date(input.value) / 1000);
export function localTime(seconds) {
  const date = new Date(1000 * seconds);
  return seconds && isFinite(date) ? new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 16) : "";
}
