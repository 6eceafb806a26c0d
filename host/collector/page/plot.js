// Draws one series: the mean of each bucket of time as a line, and its range as a band.

import { count, html, quiet, svg, withUnit } from "./parts.js";

const MINUTE = 60e3;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 28, 56, 112, 224].map((n) => n * DAY),
];
const MARGIN = { top: 8, right: 18, bottom: 20 };

const tidy = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));

/** Returns round values, about `wanted` steps apart in all, from below `low` to above `high`. */
function valueTicks(low, high, wanted) {
  const rough = Math.max(high - low || Math.abs(high) / 50 || 1, Math.abs(high) * 1e-9) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step) - (low === high);
  const last = Math.max(Math.ceil(high / step) + (low === high), first + 1);
  return Array.from({ length: last - first + 1 }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

/** Returns times that are round in the viewer's time zone, with their labels. */
function timeTicks(from, to, wanted) {
  const step = TIME_STEPS.find((step) => (to - from) / step <= wanted) ?? TIME_STEPS.at(-1);
  const offset = new Date(to).getTimezoneOffset() * MINUTE;
  const style = step < DAY ? { timeStyle: "short", hourCycle: "h23" } : { month: "short", day: "numeric" };
  const ticks = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time <= to; time += step) {
    ticks.push([time, new Date(time).toLocaleString([], style)]);
  }
  return ticks;
}

/** Splits the points where readings are absent, so that no line suggests that they are there. */
function segments(points) {
  const steps = points.slice(1).map((point, i) => point.time_ms - points[i].time_ms);
  const usual = steps.toSorted((a, b) => a - b)[steps.length >> 1];
  const result = [];
  points.forEach((point, i) => {
    if (i === 0 || steps[i - 1] > 3.5 * usual) result.push([]);
    result.at(-1).push(point);
  });
  return result;
}

function describe(point, unit) {
  const time = new Date(point.time_ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
  if (point.count === 1) return `${withUnit(point.mean, unit)} at ${time}`;
  return `${withUnit(`${point.min} to ${point.max}`, unit)}, ${count(point.count)} readings around ${time}`;
}

export function plot({ title, unit, series, width, height, notes }) {
  const { points, from_ms: from, to_ms: to } = series;
  const readout = quiet("");
  const figure = html("figure", {}, html("figcaption", {}, html("h3", {}, title, quiet(unit ? ` ${unit}` : "")), readout));
  const footer = notes.map((note) => html("p", { class: "quiet" }, note));
  if (!points.length) {
    figure.append(html("p", { class: "quiet" }, "No numbers to plot in this time span."), ...footer);
    return figure;
  }

  const low = Math.min(...points.map((point) => point.min));
  const high = Math.max(...points.map((point) => point.max));
  const ticks = valueTicks(low, high, height / 45);
  const left = Math.max(46, 12 + 7 * Math.max(...ticks.map((tick) => `${tick}`.length)));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (time) => left + ((time - from) / (to - from)) * (right - left);
  const y = (value) => bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);
  const along = (segment, field) => segment.map((point) => `${x(point.time_ms).toFixed(1)},${y(point[field]).toFixed(1)}`).join(" ");
  const centre = (point) => ({ cx: x(point.time_ms), cy: y(point.mean) });

  const total = points.reduce((sum, point) => sum + point.count, 0);
  const summary = `${count(total)} ${total === 1 ? "reading" : "readings"}, ${withUnit(low === high ? tidy(low) : `${tidy(low)} to ${tidy(high)}`, unit)}`;
  const cursor = svg("circle", { class: "cursor", r: 4 });
  const picture = svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}: ${summary}` },
    ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, `${tick}`),
    ]),
    timeTicks(from, to, width / 80).flatMap(([time, label]) => [
      svg("line", { class: "grid", x1: x(time), x2: x(time), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: x(time), y: height - 4, "text-anchor": "middle" }, label),
    ]),
    segments(points).flatMap((segment) => [
      svg("polygon", { class: "range", points: `${along(segment, "max")} ${along(segment.toReversed(), "min")}` }),
      segment.length > 1
        ? svg("polyline", { class: "mean", points: along(segment, "mean") })
        : svg("circle", { class: "alone", r: 2.5, ...centre(segment[0]) }),
    ]),
  );
  picture.onpointermove = (event) => {
    const box = picture.getBoundingClientRect();
    const distance = (point) => Math.abs(x(point.time_ms) - ((event.clientX - box.left) * width) / box.width);
    const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    for (const [name, value] of Object.entries(centre(nearest))) cursor.setAttribute(name, value);
    picture.append(cursor);
    readout.textContent = describe(nearest, unit);
  };
  picture.onpointerleave = () => {
    cursor.remove();
    readout.textContent = summary;
  };
  readout.textContent = summary;
  figure.append(picture, ...footer);
  return figure;
}
