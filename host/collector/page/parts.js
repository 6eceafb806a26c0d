// Helpers that build DOM elements. Strings always become text nodes, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const quiet = (text) => html("span", { class: "quiet" }, text);
export const badge = (state) => html("span", { class: `badge ${state}` }, state);
export const count = new Intl.NumberFormat("en").format;
export const key = (device) => `${device.site}/${device.name}`;
export const withUnit = (value, unit) => (unit ? `${value} ${unit}` : `${value}`);

export const findings = (device) =>
  device.findings.map((finding) => html("p", { class: `finding ${device.state}` }, finding.text));

/** Returns the children of a <dl>, from terms and their values. A term without a value is left out. */
export const facts = (terms) =>
  Object.entries(terms)
    .filter(([, value]) => value != null)
    .map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value)));

export function roughly(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
