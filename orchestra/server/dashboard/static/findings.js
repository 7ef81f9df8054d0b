// A comparison in sentences. It is all clear only when nothing is worse, unended or unknown.

import { count, dollars, duration, mean, percent, plural, withoutOwner } from "./format.js";

export const isUp = (verdict) => verdict === "worse" || verdict === "unclear";
const toneOf = (verdict) => (verdict === "worse" ? "bad" : "warn");
const CHANCE = "The runs vary enough that this could be chance.";

export function change(before, after) {
  if (!before) return after ? "from nothing" : "no change";
  if (after >= 2 * before) return `${mean(after / before)}×`;
  return after === before ? "no change" : `${after > before ? "+" : "−"}${percent(Math.abs(after / before - 1))}`;
}

/** Each finding is a tone, a headline and what explains it. The gravest comes first. */
export function findings(comparison) {
  const found = [unended, failures, time, cost, steps].flatMap((find) => find(comparison)).filter(Boolean);
  if (found.length) return found.toSorted(([a], [b]) => (b === "bad") - (a === "bad"));
  const { verdicts, after } = comparison;
  const gains = Object.entries({ time: "quicker", cost: "cheaper", failures: "failing less" }).filter(([name]) => verdicts[name] === "better");
  if (after.failed) return [["warn", "Nothing got worse, but runs still fail.", `${count(after.failed)} of ${plural(after.runs, "run")} failed.`]];
  return [["good", "Nothing got worse.", gains.length ? `It is ${gains.map(([, words]) => words).join(" and ")}.` : "Any change in time, cost or failures is small enough to be noise."]];
}

/** The innermost step that has not ended, since the agents above it only wait. */
function stuckIn(steps, status) {
  const stuck = steps.filter((step) => step.after[status] > 0);
  return stuck.length ? withoutOwner(stuck.reduce((a, b) => (b.after.own_time > a.after.own_time ? b : a)).name) : null;
}

function unended({ before, after, verdicts, steps }) {
  const { running, interrupted, waiting, cancelled } = after.statuses;
  const subject = (runs, one, many) => (after.run ? `The later run ${one}` : `${plural(runs, "later run")} ${runs > 1 ? many : one}`);
  const where = (status, verb) => (stuckIn(steps, status) ? `It ${verb} in ${stuckIn(steps, status)}. ` : "");
  const incomplete = (before.statuses.running ?? 0) + (before.statuses.interrupted ?? 0) + (before.statuses.waiting ?? 0);
  return [
    running && [verdicts.time === "worse" || !after.run ? "bad" : "warn", `${subject(running, "has", "have")} not ended.`, `${where("running", "is")}Time and cost are only those so far.`],
    interrupted && ["bad", `${subject(interrupted, "was", "were")} killed or frozen.`, `${where("interrupted", "was")}Time and cost are only those up to then.`],
    waiting && ["warn", `${subject(waiting, "waits", "wait")} for approval.`, "Time and cost are only those so far."],
    cancelled && (after.run || isUp(verdicts.cancelled)) && ["warn", `${subject(cancelled, "was", "were")} cancelled.`, "Time and cost are only those up to then."],
    incomplete && ["warn", `${before.run ? "The earlier run" : plural(incomplete, "earlier run")} did not end.`, "The figures before are lower than a whole run's would be."],
    !incomplete && before.run && before.run.status !== "ok" && after.run?.status === "ok" && ["warn", "The earlier run stopped short, and the later one did not.", "It may have done less work, so time and cost are not like for like."],
  ];
}

function failures({ before, after, verdicts, steps }) {
  if (!isUp(verdicts.failures) || after.run?.status === "interrupted") return [];
  const added = (step) => step.after.failures / after.runs - step.before.failures / before.runs;
  const [cause] = steps.filter((step) => isUp(step.verdicts.failures)).sort((a, b) => added(b) - added(a));
  const tally = (side) => `${count(side.failed)} of ${count(side.runs)}`;
  const headline = after.run ? `The later run ${after.run.status === "timeout" ? "timed out" : "failed"}.` : `More runs failed: ${tally(after)}, against ${tally(before)}.`;
  const where = cause ? `The step ${withoutOwner(cause.name)} failed ${plural(cause.after.failures, "time")}. ` : "";
  return [[toneOf(verdicts.failures), headline, where + (verdicts.failures === "unclear" ? "With so few failures, this could be chance." : "")]];
}

function causeOf(steps, figure) {
  const rising = steps.filter((step) => step[`${figure}_share`] > 0);
  if (!rising.length) return "";
  const step = rising.reduce((a, b) => (b[`${figure}_share`] > a[`${figure}_share`] ? b : a));
  const { before, after, verdicts } = step;
  let how = "";
  if (!before.calls) how = ", which is new";
  else if (isUp(verdicts.calls)) how = `, which went from ${mean(before.calls)} to ${mean(after.calls)} calls a run`;
  else if (figure === "time" && verdicts.typical === "worse") how = `, whose calls went from ${duration(before.p50)} to ${duration(after.p50)}`;
  return `${percent(step[`${figure}_share`])} of the rise is in ${withoutOwner(step.name)}${how}. `;
}

function rise({ before, after, verdicts, steps }, figure, noun, format) {
  const headline = `${noun} rose from ${format(before[figure])} to ${format(after[figure])}${after.run ? "" : " a run"}.`;
  return isUp(verdicts[figure]) && [toneOf(verdicts[figure]), headline, causeOf(steps, figure) + (verdicts[figure] === "unclear" ? CHANCE : "")];
}

const time = (comparison) => [rise(comparison, "time", "Time", duration)];

function cost(comparison) {
  const { before, after, verdicts } = comparison;
  const calls = (side) => mean(side.unpriced_calls / side.runs);
  const unknown = `Calls of unknown price went from ${calls(before)} to ${calls(after)} a run, and the cost leaves them out.`;
  return [
    rise(comparison, "cost", "Cost", dollars),
    before.unpriced_calls + after.unpriced_calls > 0 && ["warn", isUp(verdicts.unpriced) ? "Cost is not known, and has probably risen." : "Cost is not known.", unknown],
  ];
}

/** What the totals hide: one step's loss may be another's gain, and a failure may be caught. */
function steps({ verdicts, steps, after }) {
  if (["time", "cost", "failures"].some((name) => isUp(verdicts[name])) || (after.run && after.run.status !== "ok")) return [];
  const changed = steps.map((step) => [step, flags(step, after).filter(([, tone]) => tone !== "plain")]).filter(([, found]) => found.length);
  const some = changed.slice(0, 3).map(([step, found]) => `${withoutOwner(step.name)}: ${found.map(([text]) => text).join(", ")}.`);
  return [changed.length > 0 && ["warn", `The totals held, but ${plural(changed.length, "step")} changed.`, some.join(" ")]];
}

/** A step's badges, each a text and a tone. `side` is the runs after. */
export function flags({ before, after, verdicts }, side) {
  const isNew = !before.calls;
  const flag = (verdict, sure, unsure) => isUp(verdict) && [verdict === "worse" ? sure : unsure, toneOf(verdict)];
  const isOnlyMoreOften = isUp(verdicts.calls) && verdicts.typical !== "worse";
  return [
    after.running > 0 && ["still running", "accent"],
    after.waiting > 0 && ["waiting", "warn"],
    after.interrupted > 0 && ["interrupted", "bad"],
    after.failures > after.interrupted && flag(verdicts.failures, "fails more", "may fail more"),
    isNew && ["new", verdicts.calls === "worse" ? "warn" : "plain"],
    !isNew && flag(verdicts.calls, "more calls", "maybe more calls"),
    !isOnlyMoreOften && flag(verdicts.time, "slower", "maybe slower"),
    flag(verdicts.cost, "costs more", "may cost more"),
    verdicts.typical === "worse" && !after.is_critical && ["slower, off the critical path", "plain"],
    !after.calls && [side.statuses.ok ? "gone" : "not reached", "plain"],
  ].filter(Boolean);
}
