// Draws a gateway's card, with its slot schedule and its duty budget.

import { age, aged, startFacts } from "./clock.js";
import { badge, count, facts, findings, html, key, quiet } from "./parts.js";

const SLOTS = 16;
const CAP_SLOTS = 8;
/** The most superframes that are all drawn. Of a longer cycle, only those with an allocated GTS are. */
const MAX_ROWS = 32;

/** Maps the index of each allocated GTS to its allocations: the node, the direction and the cycles. */
function allocationsBySlot(nodes) {
  const allocations = nodes.flatMap((node) =>
    ["up", "down"].flatMap((direction) => (node.health?.[direction] ? [{ node, direction, ...node.health[direction] }] : [])),
  );
  return Map.groupBy(allocations, (allocation) => allocation.slot);
}

function guaranteedSlot(allocations, chosen) {
  if (!allocations) return html("span", { class: "slot free", title: "Free" });
  const own = allocations.find((allocation) => key(allocation.node) === chosen);
  const { node, direction } = own ?? allocations[0];
  const title = allocations
    .map((allocation) => `${allocation.node.name}: ${allocation.direction}link${allocation.every > 1 ? `, one cycle in ${allocation.every}` : ""}`)
    .join("\n");
  const label = allocations.length > 1 ? `×${allocations.length}` : node.name;
  return html("a", { class: `slot ${direction} ${own ? "chosen" : ""}`, href: `#${key(node)}`, title }, label);
}

function schedule(plan, nodes, chosen) {
  const allocated = allocationsBySlot(nodes);
  const rows = [];
  for (let superframe = 0, first = 0; superframe < plan.superframes; superframe++) {
    const hasCap = superframe === 0 || !plan.cap_reduction;
    const slots = Array.from({ length: SLOTS - 1 - (hasCap ? CAP_SLOTS : 0) }, (_, i) => allocated.get(first + i));
    first += slots.length;
    if (superframe > 0 && plan.superframes > MAX_ROWS && !slots.some(Boolean)) continue;
    rows.push(
      html("span", { class: "row quiet", title: "Superframe" }, `${superframe}`),
      html("span", { class: "slot", title: "Beacon slot" }, superframe === 0 ? "B" : ""),
      hasCap ? html("span", { class: "slot contention", title: "For joining and registration" }, "contention") : null,
      ...slots.map((allocations) => guaranteedSlot(allocations, chosen)),
    );
  }
  const legend = { "": "B: beacon", up: "uplink", down: "downlink", free: "free" };
  return html(
    "div",
    {},
    html("h3", {}, "Slot schedule ", quiet(`${plan.slot_s} s slots, ${plan.cycle_s} s cycle, SF${plan.spreading_factor}`)),
    html("div", { class: `schedule ${plan.cap_reduction ? "" : "unreduced"}` }, quiet(""), Array.from({ length: SLOTS }, (_, slot) => quiet(`${slot}`)), rows),
    html(
      "p",
      { class: "legend quiet" },
      Object.entries(legend).map(([kind, text]) => html("span", {}, html("i", { class: `slot ${kind}` }), text)),
      quiet("×n: shared by n nodes"),
    ),
  );
}

function band(name, { hourly_airtime_s: used, hourly_budget_s: budget, time }) {
  const share = Math.min(1, used / budget || 0);
  const bar = html("div");
  bar.style.width = `${100 * share}%`;
  return html(
    "div",
    { class: `band ${share <= 0.8 ? "well" : "warning"}` },
    html("p", {}, name, html("span", {}, aged(quiet(`${used.toFixed(1)} of ${budget} s`), time))),
    html("div", { class: "bar", role: "meter", "aria-label": name, "aria-valuenow": used, "aria-valuemax": budget }, bar),
  );
}

export function gatewayCard(gateway, status, chosen) {
  const { health } = gateway;
  const nodes = status.nodes.filter((node) => node.site === gateway.site && node.gateway === gateway.name && node.state !== "unused");
  const card = html(
    "section",
    { class: "card gateway" },
    html("div", { class: "heading" }, html("h2", {}, quiet("Gateway "), `/${key(gateway)} `, badge(gateway.state)), quiet(gateway.heard ? ["heard ", age(gateway.heard)] : "never heard")),
    findings(gateway),
  );
  if (gateway.state === "unused" || !gateway.heard) return card;
  if (!health) {
    card.append(html("p", { class: "quiet" }, "Its schedule and duty budget will show when it has reported its health."));
    return card;
  }
  const about = {
    ...startFacts(health),
    "Nodes registered": aged(count(health.nodes), health.time),
    "Readings held": aged(count(health.backlog), health.time),
  };
  const [busiest] = nodes.filter((node) => node.health).sort((a, b) => b.health.hourly_airtime_s - a.health.hourly_airtime_s);
  const duty = html(
    "div",
    {},
    html("h3", {}, "Duty budget ", quiet("airtime in an hour")),
    band("Gateway, common channel", health),
    busiest && band(`Busiest node (${busiest.name}), uplink channels`, busiest.health),
    html("dl", { class: "facts" }, facts(about)),
  );
  card.append(html("div", { class: "parts" }, health.schedule && schedule(health.schedule, nodes, chosen), duty));
  return card;
}
