// Tracks the collector's time between its answers, and shows ages that are counted from it.

import { html, roughly } from "./parts.js";

let time = 0;
let [lastSteady, lastWall] = [performance.now(), Date.now()];

/**
 * Returns the collector's time in milliseconds since 1970. The browser's monotonic clock may stop
 * while the device sleeps, and its wall clock may be set back, so the faster of the two is followed.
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

/** Returns an element that `countAges` fills with the age of a time. Screen readers do not announce its updates. */
export const age = (since) => html("time", { datetime: new Date(since).toISOString(), "aria-live": "off" });

export function countAges(parent) {
  const present = now();
  for (const element of parent.querySelectorAll("time")) {
    const text = `${roughly(Math.max(0, present - Date.parse(element.dateTime)) / 1000)} ago`;
    if (element.textContent !== text) element.textContent = text;
  }
}

/** Returns a value followed by its age, or null if there is no value. */
export const aged = (value, since) => (value == null ? null : [value, " ", html("small", { class: "quiet" }, age(since))]);

/** Returns the facts that nodes and gateways both report about their last boot. */
export const startFacts = (health) => ({
  "Last start": [age(Date.parse(health.time) - 1000 * health.uptime_s), `, ${health.reset_cause}`],
  "Health report": age(health.time),
});
