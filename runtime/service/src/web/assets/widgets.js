// Small pieces that several pages show.

import { href } from "./address.js";
import { h } from "./dom.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { Job, Problem } from "../wire.js" */

/** @param {string} state */
export function badge(state) {
  return h("span", { class: `badge ${state}` }, state);
}

/** @param {Job} job */
export function jobBadge(job) {
  return badge(job.cancel_requested && job.state === "running" ? "cancelling" : job.state);
}

/**
 * A bar that repeats figures which stand beside it as text.
 * @param {number} done
 * @param {number} total
 * @param {string} state
 */
export function bar(done, total, state) {
  const share = total ? Math.min(100, (100 * done) / total) : 0;
  return h("span", { class: `bar ${state}`, "aria-hidden": "true" }, h("span", { style: `width: ${share}%` }));
}

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => Child | Child[]} cell
 * @property {string} [kind] The cells' class: `number`, `mono`, `wrap`, or `wide`, which cuts what does not fit.
 */

/**
 * @template Item
 * @param {string} label
 * @param {Column<Item>[]} columns
 * @param {Item[]} items
 * @param {(item: Item) => Attributes} [rowAttributes]
 */
export function table(label, columns, items, rowAttributes = () => ({})) {
  const titles = columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title));
  const rows = items.map((item) =>
    h("tr", rowAttributes(item), columns.map(({ cell, kind }) => h("td", { class: kind }, cell(item)))),
  );
  return h(
    "div",
    { class: "scroller" },
    h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
  );
}

/** @param {...Child} words */
export function empty(...words) {
  return h("p", { class: "empty" }, ...words);
}

/**
 * @param {string} title
 * @param {Child} remark
 * @param {...(Child | Child[])} content
 */
export function panel(title, remark, ...content) {
  const head = h("header", {}, h("h2", {}, title), h("span", { class: "muted" }, remark));
  return h("section", { class: "panel" }, head, ...content);
}

/**
 * Labelled values; those that are empty are left out.
 * @param {[string, Child | Child[]][]} pairs
 */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => (Array.isArray(value) ? value.length : value));
  return h(
    "dl",
    { class: "facts" },
    shown.map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value))),
  );
}

/**
 * @param {Problem} problem
 * @param {string} [title]
 */
export function failure(problem, title = "Error") {
  const [headline, ...details] = problem.message.split("\n");
  return h(
    "section",
    { class: "failure", "aria-label": title },
    h("h2", {}, `${title} `, h("code", {}, problem.code)),
    h("p", {}, headline),
    h("pre", {}, details.join("\n")),
  );
}

/** @param {Job} job */
export function labels(job) {
  return Object.entries(job.labels).map(([key, value]) => {
    const label = `${key}=${value}`;
    return h("a", { class: "chip", href: href(["jobs"], { label }) }, label);
  });
}

/**
 * Text of which only the start of the first line shows, if there is more, until it is opened.
 * @param {string} words
 * @param {number} most In characters.
 */
export function abridged(words, most) {
  const [start = ""] = words.slice(0, most).split("\n", 1);
  if (start === words) return words;
  return h("details", { class: "abridged" }, h("summary", {}, h("span", {}, `${start}…`)), h("div", {}, words));
}
