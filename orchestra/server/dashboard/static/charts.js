// SVG charts over a row of buckets. A bucket without data is null.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { duration, moment, roundStep } from "./format.js";
import { html } from "./ui.js";

const [LEFT, TOP, BELOW] = [58, 16, 20];
const WIDEST_BUCKET = 44;

export function SparkBars({ values, times, format }) {
  const top = Math.max(...values) || 1;
  const bar = (value, index) => {
    const height = Math.max((30 * value) / top, 1);
    return html`<rect x=${4 * index} y=${30 - height} width="3" height=${height} class=${value ? null : "baseline"}>
      <title>${moment(times[index])}: ${format(value)}</title>
    </rect>`;
  };
  return html`<svg class="spark" viewBox="0 0 ${4 * values.length - 1} 30" preserveAspectRatio="none" aria-hidden="true">${values.map(bar)}</svg>`;
}

export const Key = ({ tone, children }) => html`<span class="key" data-tone=${tone}><i class="swatch" />${children}</span>`;

/** Labels keep their size on any screen, because a chart is drawn at its real width. */
function useWidth() {
  const [element, [width, setWidth]] = [useRef(), useState(0)];
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setWidth(contentRect.width));
    setWidth(element.current.clientWidth);
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, width];
}

/**
 * `bars` are stacked, `lines` are joined and `marks` are dots above a bucket: each has a `tone` and
 * `values`. `bound` is a level to draw across, `top` the least that the scale reaches, and
 * `describe(index)` a bucket's tooltip.
 */
export function Chart({ label, times, format, bars = [], lines = [], marks = [], bound, top = 0, describe, height = 148 }) {
  const [element, width] = useWidth();
  const stacked = (count, index) => bars.slice(0, count).reduce((sum, { values }) => sum + (values[index] ?? 0), 0);
  const all = [top, bound ?? 0, ...times.map((_, index) => stacked(bars.length, index)), ...lines.flatMap(({ values }) => values)];
  const [least, most] = [Math.min, Math.max].map((extreme) => all.reduce((found, value) => extreme(found, value ?? 0), 0));
  const unit = format !== duration || most - least < 1000 ? 1 : most - least < 10_800 ? 60 : 3600;
  const step = unit * roundStep((most - least) / unit, 4);
  const lowest = Math.floor(least / step);
  const levels = Array.from({ length: Math.max(Math.ceil(most / step) - lowest, 1) + 1 }, (_, index) => (lowest + index) * step);
  const [bottom, slot] = [height - BELOW, Math.max(width - LEFT, 1) / times.length];
  const x = (index) => LEFT + slot * (index + 0.5);
  const y = (value) => bottom - ((bottom - TOP) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const thickness = slot > 4 ? Math.min(slot - 1.5, WIDEST_BUCKET) : slot;
  const [first, last] = [times[0], times.at(-1)];
  const clock = { precise: last - first < 500 };

  const part = (index) => ({ tone }, level) => {
    const [from, to] = [y(stacked(level, index)), y(stacked(level + 1, index))];
    return from !== to && html`<rect data-tone=${tone} x=${x(index) - thickness / 2} width=${thickness} y=${Math.min(from, to)} height=${Math.abs(from - to)} />`;
  };
  const bucket = (_, index) => {
    const text = describe(index);
    return text && html`<g class="bucket">
      <rect class="hover" x=${x(index) - slot / 2} y=${TOP} width=${slot} height=${bottom - TOP} />
      ${bars.map(part(index))}
      ${marks.map(({ tone, values }, row) => values[index] > 0 && html`<circle data-tone=${tone} cx=${x(index)} cy=${3 + 5 * row} r="3" />`)}
      <title>${`${moment(times[index])}\n${text}`}</title>
    </g>`;
  };
  const line = ({ tone, values }) => {
    const points = values.flatMap((value, index) => (value == null ? [] : [[x(index), y(value)]]));
    return html`<g class="line" data-tone=${tone}><polyline points=${points.join(" ")} />${points.map(([cx, cy]) => html`<circle cx=${cx} cy=${cy} r="2.4" />`)}</g>`;
  };
  return html`<div class="chart" ref=${element}><svg height=${height} role="img" aria-label=${label}>${width > 0 && html`
    <g>${levels.map((level) => html`
      <line x1=${LEFT} x2=${width} y1=${y(level)} y2=${y(level)} />
      <text x=${LEFT - 7} y=${y(level) + 3.5} text-anchor="end">${format(level)}</text>`)}
    </g>
    <text x=${LEFT} y=${height - 3}>${moment(first, clock)}</text>
    <text x=${width} y=${height - 3} text-anchor="end">${moment(last, clock)}</text>
    <g>${times.map(bucket)}</g>
    ${bound != null && html`<line class="bound" x1=${LEFT} x2=${width} y1=${y(bound)} y2=${y(bound)} />`}
    ${lines.map(line)}`}
  </svg></div>`;
}
