// The collector's time, kept running between its answers, and the ages that are counted by it.

import { html, roughly } from "./parts.js";

let time = 0;
let [lastSteady, lastWall] = [performance.now(), Date.now()];

/**
 * Milliseconds since 1970. The browser's steady clock may stand still while the device sleeps, and
 * its wall clock may be set back, so time passes as fast as the faster of the two.
 */
export function now() {
  const [steady, wall] = [performance.now(), Date.now()];
  time += Math.max(steady - lastSteady, wall - lastWall);
  [lastSteady, lastWall] = [steady, wall];
  return time;
}

export function setNow(text) {
  now();
  time = Date.parse(text);
}

/** An element that says how long ago a time was, once `countAges` has run. A screen reader does not announce each count. */
export const age = (since) => html("time", { datetime: new Date(since).toISOString(), "aria-live": "off" });

export function countAges(parent) {
  const present = now();
  for (const element of parent.querySelectorAll("time")) {
    const text = `${roughly(Math.max(0, present - Date.parse(element.dateTime)) / 1000)} ago`;
    if (element.textContent !== text) element.textContent = text;
  }
}

/** A value with its own age. */
export const aged = (value, since) => (value == null ? null : [value, " ", html("small", { class: "quiet" }, age(since))]);

/** What nodes and gateways both report about their last start. */
export const startFacts = (health) => ({
  "Last start": [age(Date.parse(health.time) - 1000 * health.uptime_s), `, ${health.reset_cause}`],
  "Health report": age(health.time),
});
