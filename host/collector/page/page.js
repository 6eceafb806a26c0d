// Fetches the status every few seconds and draws it. The address after # names the chosen node.

import { age, aged, countAges, now, setNow, startFacts } from "./clock.js";
import { gatewayCard } from "./gateway.js";
import { badge, count, facts, findings, html, key, quiet, roughly, withUnit } from "./parts.js";
import { plot } from "./plot.js";

const REFRESH_MS = 5000;
/** The age at which the status counts as stale even without an error, since a connection can hang. */
const STALE_AFTER_MS = 20000;
const SPANS = { "10 min": 600, hour: 3600, day: 86400, week: 604800, month: 2678400, year: 31622400 };
const WORST_FIRST = ["silent", "warning", "well", "unused"];

const find = (selector) => document.querySelector(selector);
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
const volts = (health) => (health?.supply_mv == null ? null : `${(health.supply_mv / 1000).toFixed(2)} V`);

/** The collector's last answer, and why the request after it failed, if it did. */
let status = null;
let failure = null;
/** Whether the page is drawn as being out of date. */
let stale = false;
let chosenSpan = null;
/** How many nodes the table shows. A thousand rows are slow to draw, and those that need attention come first. */
let maxRows = 100;
/** Counts the drawings of plots, so that a slow answer cannot overwrite a later one. */
let drawing = 0;

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Replaces an element's children if they have changed, and keeps the keyboard focus and the scroll positions. */
function show(selector, children) {
  const [parent, fresh] = [find(selector), html("div", {}, children)];
  countAges(fresh);
  if (parent.innerHTML === fresh.innerHTML) return;
  const focused = [...parent.querySelectorAll("a, button")].indexOf(document.activeElement);
  const scrolled = [...parent.querySelectorAll(".schedule")].map((grid) => [grid.scrollLeft, grid.scrollTop]);
  parent.replaceChildren(...fresh.childNodes);
  parent.querySelectorAll("a, button")[focused]?.focus({ preventScroll: true });
  parent.querySelectorAll(".schedule").forEach((grid, i) => grid.scrollTo(...(scrolled[i] ?? [0, 0])));
}

const readingStreams = (node) => node.streams.filter((stream) => stream.name !== "health");
const inUse = (devices) => devices.filter((device) => device.state !== "unused");

/** Returns the node name after #, which may be written as the commands print it: /lora/n1. */
function wantedName() {
  const text = location.hash.replace(/^#\/?/, "");
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Returns the status, with the states set to "unknown" while the collector does not answer. */
function statusToDraw() {
  const unknown = (it) => (it.state === "unused" ? it : { ...it, state: "unknown" });
  if (!stale) return status;
  return { ...status, nodes: status.nodes.map(unknown), gateways: status.gateways.map(unknown), outputs: status.outputs.map(unknown) };
}

function latest(stream) {
  const reading = stream?.latest;
  return reading && aged(withUnit(reading.value ?? `0x${reading.raw}`, reading.unit), stream.latest_time);
}

function drawTotals({ nodes, gateways }) {
  const streams = nodes.flatMap(readingStreams);
  const well = (devices) => [stale ? "?" : count(devices.filter((device) => device.state === "well").length), quiet(` of ${count(devices.length)}`)];
  show("#totals", facts({
    "Nodes well": well(inUse(nodes)),
    "Gateways well": well(inUse(gateways)),
    "Readings stored": count(sum(streams, "stored")),
    "Still to come": count(sum(inUse(nodes).flatMap(readingStreams), "missing")),
    Lost: count(sum(streams, "lost")),
  }));
}

function drawNodes(nodes, chosen, severalSites) {
  const wanted = find("#filter").value.trim().toLowerCase();
  const matching = nodes.filter((node) => `/${key(node)} ${node.state} ${node.gateway ?? ""}`.toLowerCase().includes(wanted));
  const rows = matching
    .slice(0, maxRows)
    .map((node) =>
      html(
        "tr",
        node === chosen ? { class: "chosen" } : {},
        html("td", {}, html("a", { href: `#${key(node)}` }, severalSites ? key(node) : node.name)),
        html("td", {}, badge(node.state)),
        html("td", { class: "number" }, latest(readingStreams(node).find((stream) => stream.latest))),
        html("td", { class: "number quiet" }, node.heard ? age(node.heard) : "never"),
        html("td", { class: "number quiet wide" }, node.rssi_dbm == null ? null : aged(`${node.rssi_dbm} dBm`, node.signal_time)),
        html("td", { class: "number quiet wide" }, aged(volts(node.health), node.health?.time)),
      ),
    );
  show("#nodes tbody", rows);
  find("#more").hidden = rows.length === matching.length;
  find("#more").textContent = `Show all ${count(matching.length)}`;
  find("#empty").hidden = rows.length > 0;
  find("#empty").textContent = nodes.length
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

/** Returns the shortest span that shows the node's whole history, up to a day, and the last reading of each stream. */
function naturalSpan(node) {
  const since = (time) => (Date.parse(status.now) - Date.parse(time)) / 1000;
  const times = readingStreams(node).flatMap((stream) => stream.latest_time ?? []);
  const wanted = Math.max(Math.min(since(node.first_heard), SPANS.day), ...[node.heard, ...times].map((time) => since(time) * 1.2));
  return Object.values(SPANS).find((span) => span >= wanted) ?? SPANS.year;
}

function drawNode(node) {
  const { health } = node;
  show("#node h2", [`${node.name} `, badge(node.state)]);
  show("#findings", findings(node));
  show("#facts", facts({
    Name: `/${key(node)}`,
    ...Object.fromEntries(readingStreams(node).map((stream) => [`Latest ${stream.name}`, latest(stream)])),
    Gateway: node.gateway,
    Signal: node.rssi_dbm == null ? null : aged(`${node.rssi_dbm} dBm, SNR ${node.snr_db} dB`, node.signal_time),
    "Expected every": node.heard && roughly(node.interval_s),
    ...(health && {
      ...startFacts(health),
      Supply: aged(volts(health), health.time),
      "Readings held": aged(count(health.backlog), health.time),
      "Beacons missed": aged(count(health.missed_beacons), health.time),
      "Airtime in an hour": aged(`${health.hourly_airtime_s.toFixed(1)} of ${health.hourly_budget_s} s`, health.time),
    }),
  }));
}

function drawUnknownNode(name) {
  show("#node h2", [name]);
  show("#findings", [html("p", { class: "finding unknown" }, "No node of this name is listed or has been heard. Choose one from the list.")]);
  show("#facts", []);
}

async function drawPlots(node) {
  const own = ++drawing;
  const plots = find("#plots");
  // One node's plots must never appear under another's name, not even while the new ones load.
  if (!node?.heard || plots.dataset.node !== key(node)) {
    show("#plots", []);
    show("#spans", []);
  }
  if (!node?.heard || stale) return;
  const span = chosenSpan ?? naturalSpan(node);
  const streams = [...readingStreams(node), ...(volts(node.health) ? node.streams.filter((stream) => stream.name === "health") : [])];
  const series = await Promise.all(streams.map((stream) => get(`api/series/${stream.id ?? 0}/${span}`)));
  if (own !== drawing) return;

  show("#spans", Object.entries(SPANS).map(([label, seconds]) => html("button", { value: seconds, "aria-pressed": seconds === span }, label)));
  plots.dataset.node = key(node);
  plots.replaceChildren(...streams.map((stream, i) => {
    const look = stream.name === "health"
      ? { title: "supply", unit: "V", height: 110, notes: [] }
      : { title: stream.name, unit: stream.latest?.unit, height: 210, notes: streamNotes(stream) };
    return plot({ ...look, series: series[i], width: plots.clientWidth });
  }));
}

function drawOutputs(outputs) {
  const row = (output) => [
    html(
      "div",
      { class: "heading" },
      html("h3", {}, `${output.name} `, quiet(`${output.target ?? ""} `), badge(output.state)),
      quiet([`${count(output.waiting)} to send`, ...(output.since ? [", state changed ", age(output.since)] : [])]),
    ),
    ...findings(output),
  ];
  find("#outputs").hidden = !outputs.length;
  show("#outputs", [html("h2", {}, "Outputs"), ...outputs.flatMap(row)]);
}

async function draw() {
  const shown = statusToDraw();
  const { nodes, gateways, outputs } = shown;
  const sites = [...new Set([...nodes, ...gateways].map((device) => device.site))];
  const wanted = wantedName();
  const chosen = nodes.find((node) => key(node) === wanted);
  find("#sites").textContent = sites.map((site) => `/${site}`).join(" ");
  find("#node").hidden = !wanted;
  drawTotals(shown);
  drawNodes(nodes, chosen, sites.length > 1);
  drawOutputs(outputs);
  show("#gateways", gateways.map((gateway) => gatewayCard(gateway, shown, wanted)));
  if (chosen) drawNode(chosen);
  else drawUnknownNode(wanted);
  await drawPlots(chosen);
}

function drawAlerts() {
  const lost = (...text) => [html("p", { id: "lost", class: "finding silent" }, `The collector does not answer${failure ? ` (${failure})` : ""}.`, text)];
  const failing = (output) => html("p", { class: "finding failing" }, `The ${output.name} output is failing: ${output.findings[0].text}`);
  if (!status) show("#alerts", failure ? lost() : []);
  else if (stale) show("#alerts", lost(" This page shows what it knew ", age(status.now), "."));
  else show("#alerts", [...findings(status.collector), ...status.outputs.filter((output) => output.findings.length).map(failing)]);
}

function redraw() {
  stale = isStale();
  document.body.classList.toggle("stale", stale);
  drawAlerts();
  if (status) draw().catch(showPlotFailure);
}

function showPlotFailure(error) {
  show("#plots", [html("p", { class: "finding warning" }, `The plots cannot be loaded (${error.message}).`)]);
}

const isStale = () => failure !== null || (status !== null && now() - Date.parse(status.now) > STALE_AFTER_MS);

function tick() {
  if (stale !== isStale()) redraw();
  countAges(document);
}

async function refresh() {
  try {
    status = await get("api/status");
    failure = null;
    setNow(status.now);
    status.nodes.sort((a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
    // Once shown, a node stays chosen when the order changes.
    if (!wantedName() && status.nodes.length) history.replaceState(null, "", `#${key(status.nodes[0])}`);
    show("#updated", ["updated ", age(status.now)]);
  } catch (error) {
    failure = error.message;
  }
  setTimeout(refresh, REFRESH_MS);
  redraw();
}

find("#filter").oninput = window.onhashchange = window.onresize = redraw;
find("#nodes tbody").onclick = ({ target }) => {
  const link = target.closest("tr")?.querySelector("a");
  if (link) location.hash = link.hash;
};
find("#more").onclick = () => {
  maxRows = Infinity;
  redraw();
};
find("#spans").onclick = ({ target }) => {
  chosenSpan = Number(target.value) || chosenSpan;
  redraw();
};
document.onvisibilitychange = tick;
setInterval(tick, 1000);
refresh();
