// Controls for moments and periods. The address has seconds since the epoch, which mean the same in every time zone.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { pick } from "./address.js";
import { Select, html } from "./ui.js";

export const PERIODS = [[900, "15 minutes"], [3600, "hour"], [86400, "day"], [604800, "week"]];
const [FIRST_DAY, LAST_DAY] = ["1970-01-02", "2199-12-31"];

export const periodOf = (query) => pick(query, "seconds", "since", "until");

/** A date, and a time that may be left out. Without one it is the day's start, or its end if `isEnd`. */
export function MomentInput({ label, value, isEnd = false, onValue }) {
  const [day, time, told] = [useRef(), useRef(), useRef()];
  const [isIncomplete, setIncomplete] = useState(false);
  useLayoutEffect(() => {
    if ((value ?? null) === told.current) return;
    told.current = value ?? null;
    [day.current.value, time.current.value] = fieldsOf(value, isEnd);
    setIncomplete(false);
  }, [value]);

  function read() {
    const { value: date, validity } = day.current;
    setIncomplete(!validity.valid || (!date && Boolean(time.current.value)));
    if (!validity.valid) return; // half typed, so the page stays as it is
    const moment = date && new Date(`${date}T${time.current.value || "00:00"}`);
    if (moment && isEnd && !time.current.value) moment.setDate(moment.getDate() + 1);
    const seconds = moment ? String(moment / 1000) : null;
    if (seconds !== told.current) onValue((told.current = seconds));
  }

  return html`<span class="moment">
    <span class="muted small">${label}</span>
    <input ref=${day} type="date" min=${FIRST_DAY} max=${LAST_DAY} aria-label="${label} date" onInput=${read} onBlur=${read} />
    <input ref=${time} type="time" step="1" aria-label="${label} time" onInput=${read} />
    ${isIncomplete && html`<span class="warning small">This applies once the date is complete.</span>`}
  </span>`;
}

function fieldsOf(seconds, isEnd) {
  const local = (date) => new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19).split("T");
  const date = new Date(1000 * seconds);
  if (!seconds || !isFinite(date)) return ["", ""];
  const [day, time] = local(date);
  if (time !== "00:00:00") return [day, time];
  return [isEnd ? local(new Date(date - 1000))[0] : day, ""];
}

/** The period up to now, or one between dates. Choosing dates fixes the period that was shown. */
export function PeriodPicker({ query, all, onChange }) {
  const hasDates = Boolean(query.dates || query.since || query.until);
  const options = [["", all], ...PERIODS.map(([seconds, name]) => [seconds, `Last ${name}`]), ["dates", "Between dates"]];
  if (query.seconds && !options.some(([value]) => String(value) === query.seconds)) options.push([query.seconds, `Last ${query.seconds} s`]);

  function change(value) {
    const cleared = { seconds: null, since: null, until: null, dates: null };
    const now = Math.ceil(Date.now() / 1000);
    if (value !== "dates") onChange({ ...cleared, seconds: value });
    else onChange({ ...cleared, dates: 1, ...(query.seconds && { since: now - query.seconds, until: now }) });
  }

  const end = (name, label) => html`<${MomentInput} label=${label} value=${query[name]} isEnd=${name === "until"}
    onValue=${(value) => onChange({ [name]: value, dates: 1, seconds: null })} />`;
  return html`<${Select} label="Period" options=${options} value=${hasDates ? "dates" : query.seconds} onValue=${change} />
    ${hasDates && html`<div class="dates">${end("since", "From")}${end("until", "Until")}</div>`}`;
}
