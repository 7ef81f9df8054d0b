// Small SVG charts over a row of time buckets. A bucket without data is null.

import { svg } from "./dom.js";
import { duration, moment, plural, roundStep } from "./format.js";

export function sparkBars(values, times, format) {
  const top = Math.max(...values) || 1;
  const bar = (value, index) => {
    const height = Math.max((30 * value) / top, 1);
    const box = { x: 4 * index, y: 30 - height, width: 3, height, class: value ? null : "baseline" };
    return svg("rect", box, svg("title", {}, `${moment(times[index])}: ${format(value)}`));
  };
  const frame = { viewBox: `0 0 ${4 * values.length - 1} 30`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, values.map(bar));
}

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [360, 140, 48, 8, 120];

export function latencyChart(agent, times) {
  const peak = Math.max(...agent.series.map((point) => point?.p95 ?? 0));
  const step = roundStep(peak, 3);
  const levels = Array.from({ length: Math.max(Math.ceil(peak / step), 1) + 1 }, (_, index) => index * step);
  const slot = (WIDTH - LEFT) / times.length;
  const x = (index) => LEFT + slot * (index + 0.5);
  const y = (seconds) => BOTTOM - ((BOTTOM - TOP) * seconds) / levels.at(-1);
  const points = agent.series.flatMap((point, index) => (point ? [{ ...point, index }] : []));
  const precise = times.at(-1) - times[0] < 600;

  const gridline = (level) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(level), y2: y(level) }),
    svg("text", { x: LEFT - 7, y: y(level) + 3.5, "text-anchor": "end" }, duration(level)),
  ];
  const line = (name) => svg(
    "g",
    { class: name },
    svg("polyline", { points: points.map((point) => `${x(point.index)},${y(point[name])}`).join(" ") }),
    points.map((point) => svg("circle", { cx: x(point.index), cy: y(point[name]), r: 2.2 })),
  );
  const tooltip = ({ index, calls, p50, p95 }) => svg(
    "rect",
    { x: x(index) - slot / 2, y: TOP, width: slot, height: BOTTOM - TOP },
    svg("title", {}, `${moment(times[index])}\n${plural(calls, "call")}\np50 ${duration(p50)}\np95 ${duration(p95)}`),
  );
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `p50 and p95 of ${agent.name} over time` },
    levels.map(gridline),
    svg("text", { x: LEFT, y: HEIGHT - 3 }, moment(times[0], { precise })),
    svg("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, moment(times.at(-1), { precise })),
    line("p95"),
    line("p50"),
    points.map(tooltip),
  );
}
