// Fetches the status every few seconds and draws it. The address after # names the chosen node.

import { gatewayCard } from "./gateway.js";
import { ago, badge, count, facts, findings, html, key, quiet, roughly, startFacts, withUnit } from "./parts.js";
import { plot } from "./plot.js";

const REFRESH_MS = 5000;
const SPANS = { "10 min": 600, hour: 3600, day: 86400, week: 604800, month: 2678400, year: 31622400 };
const WORST_FIRST = ["silent", "warning", "well"];

const find = (selector) => document.querySelector(selector);
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
const volts = (health) => (health?.supply_mv == null ? null : `${(health.supply_mv / 1000).toFixed(2)} V`);

let status = null;
let chosenSpan = null;
/** A thousand rows are slow to draw, and those that need attention come first. */
let mostRows = 100;
/** Counts the drawings of plots, so that a slow answer cannot overwrite a later one. */
let drawing = 0;

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Replaces children only if they differ, and keeps the keyboard's and the scroll bars' places. */
function show(selector, children) {
  const [parent, fresh] = [find(selector), html("div", {}, children)];
  if (parent.innerHTML === fresh.innerHTML) return;
  const focused = [...parent.querySelectorAll("a, button")].indexOf(document.activeElement);
  const scrolled = [...parent.querySelectorAll(".schedule")].map((grid) => [grid.scrollLeft, grid.scrollTop]);
  parent.replaceChildren(...fresh.childNodes);
  parent.querySelectorAll("a, button")[focused]?.focus({ preventScroll: true });
  parent.querySelectorAll(".schedule").forEach((grid, i) => grid.scrollTo(...(scrolled[i] ?? [0, 0])));
}

const readingStreams = (node) => node.streams.filter((stream) => stream.name !== "health");
const chosenNode = (wanted = location.hash.slice(1)) => status.nodes.find((node) => key(node) === wanted) ?? status.nodes[0];

function latest(stream) {
  const reading = stream?.latest;
  return reading ? withUnit(reading.value ?? `0x${reading.raw}`, reading.unit) : "";
}

function drawTotals() {
  const streams = status.nodes.flatMap(readingStreams);
  const gateways = status.gateways.filter((gateway) => gateway.state !== "unused");
  const well = (devices) => [count(devices.filter((device) => device.state === "well").length), quiet(` of ${count(devices.length)}`)];
  show("#totals", facts({
    "Nodes well": well(status.nodes),
    "Gateways well": well(gateways),
    "Readings stored": count(sum(streams, "stored")),
    "Still to come": count(sum(streams, "missing")),
    Lost: count(sum(streams, "lost")),
  }));
}

function drawNodes(chosen, severalSites) {
  const wanted = find("#filter").value.trim().toLowerCase();
  const matching = status.nodes.filter((node) => `${key(node)} ${node.state} ${node.gateway}`.toLowerCase().includes(wanted));
  const rows = matching
    .slice(0, mostRows)
    .map((node) =>
      html(
        "tr",
        node === chosen ? { class: "chosen" } : {},
        html("td", {}, html("a", { href: `#${key(node)}` }, severalSites ? key(node) : node.name)),
        html("td", {}, badge(node.state)),
        html("td", { class: "number" }, latest(readingStreams(node).find((stream) => stream.latest))),
        html("td", { class: "number quiet" }, ago(node.heard, status.now)),
        html("td", { class: "number quiet wide" }, node.rssi_dbm == null ? "" : `${node.rssi_dbm} dBm`),
        html("td", { class: "number quiet wide" }, volts(node.health)),
      ),
    );
  show("#nodes tbody", rows);
  find("#more").hidden = rows.length === matching.length;
  find("#more").textContent = `Show all ${count(matching.length)}`;
  find("#empty").hidden = rows.length > 0;
  find("#empty").textContent = status.nodes.length
    ? "No node matches the filter."
    : "Nothing has arrived yet. A node appears here once it has joined a gateway, which can take a few minutes.";
}

function streamNotes(stream) {
  const ranges = (list) => list.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
  return [
    stream.missing && `${count(stream.missing)} still to come: numbers ${ranges(stream.missing_ranges)}`,
    stream.lost && `${count(stream.lost)} lost, overwritten on the node: numbers ${ranges(stream.lost_ranges)}`,
  ].filter(Boolean);
}

/** The shortest span that shows the node's whole history, up to a day, and its last reading. */
function naturalSpan(node) {
  const since = (time) => (Date.parse(status.now) - Date.parse(time)) / 1000;
  const wanted = Math.max(Math.min(since(node.first_heard), SPANS.day), since(node.heard) * 1.2);
  return Object.values(SPANS).find((span) => span >= wanted) ?? SPANS.year;
}

async function drawNode(node) {
  const own = ++drawing;
  const span = chosenSpan ?? naturalSpan(node);
  const streams = [...readingStreams(node), ...(volts(node.health) ? node.streams.filter((stream) => stream.name === "health") : [])];
  const series = await Promise.all(streams.map((stream) => get(`api/series/${stream.id ?? 0}/${span}`)));
  if (own !== drawing) return;

  const { health } = node;
  show("#node h2", [`${node.name} `, badge(node.state)]);
  show("#spans", Object.entries(SPANS).map(([label, seconds]) => html("button", { value: seconds, "aria-pressed": seconds === span }, label)));
  show("#findings", findings(node));
  show("#facts", facts({
    Name: `/${key(node)}`,
    Gateway: node.gateway,
    Signal: node.rssi_dbm == null ? null : `${node.rssi_dbm} dBm, SNR ${node.snr_db} dB`,
    "Expected every": roughly(node.interval_s),
    ...(health && {
      ...startFacts(health, status.now),
      "Readings held then": count(health.backlog),
      "Beacons missed by then": count(health.missed_beacons),
      "Airtime in an hour": `${health.hourly_airtime_s.toFixed(1)} of ${health.hourly_budget_s} s`,
    }),
  }));
  const width = find("#plots").clientWidth;
  find("#plots").replaceChildren(...streams.map((stream, i) => {
    const look = stream.name === "health"
      ? { title: "supply", unit: "V", height: 110, notes: [] }
      : { title: stream.name, unit: stream.latest?.unit, height: 210, notes: streamNotes(stream) };
    return plot({ ...look, series: series[i], width });
  }));
}

async function draw() {
  const sites = [...new Set([...status.nodes, ...status.gateways].map((device) => device.site))];
  const chosen = chosenNode();
  find("#sites").textContent = sites.map((site) => `/${site}`).join(" ");
  find("#node").hidden = !chosen;
  drawTotals();
  drawNodes(chosen, sites.length > 1);
  show("#gateways", status.gateways.map((gateway) => gatewayCard(gateway, status, chosen && key(chosen))));
  if (chosen) await drawNode(chosen);
}

function complain(error) {
  show("#alerts", [html("p", { class: "finding silent" }, `The collector does not answer (${error.message}). What is shown may be out of date.`)]);
}

const redraw = () => status && draw().catch(complain);

async function refresh() {
  try {
    status = await get("api/status");
    status.nodes.sort((a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
    // Once shown, a node stays chosen when the order changes.
    if (!location.hash && status.nodes.length) history.replaceState(null, "", `#${key(status.nodes[0])}`);
    await draw();
    show("#alerts", findings(status.collector));
    find("#updated").textContent = `updated ${new Date(status.now).toLocaleTimeString([], { hourCycle: "h23", timeZoneName: "short" })}`;
  } catch (error) {
    complain(error);
  }
  setTimeout(refresh, REFRESH_MS);
}

find("#filter").oninput = window.onhashchange = window.onresize = redraw;
find("#nodes tbody").onclick = ({ target }) => {
  const link = target.closest("tr")?.querySelector("a");
  if (link) location.hash = link.hash;
};
find("#more").onclick = () => {
  mostRows = Infinity;
  redraw();
};
find("#spans").onclick = ({ target }) => {
  chosenSpan = Number(target.value) || chosenSpan;
  redraw();
};
refresh();
