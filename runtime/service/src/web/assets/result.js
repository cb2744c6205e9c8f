// A job's result rows, and samples of the files that it saved.

import { get, parse, request } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { showTrouble } from "./live.js";
import { empty, panel, table } from "./widgets.js";

/** @import { Tab } from "./job.js" */
/** @import { Job, Output } from "../wire.js" */

const MOST_ROWS = 200;
const MOST_COLUMNS = 50;
const MOST_OUTPUTS = 20;
const LONGEST_CELL = 500;

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Tab}
 */
export function resultTab(id, signal) {
  const element = h("div");
  return {
    element,
    async update(job) {
      /** @type {{outputs: Output[]}} */
      const { outputs } = await get(`jobs/${id}/outputs`, signal);
      const hidden = outputs.length - MOST_OUTPUTS;
      render(
        element,
        await resultPanel(job, signal),
        hidden > 0 && empty(`${format.count(hidden, "earlier output")} left out.`),
        outputs.slice(-MOST_OUTPUTS).map(outputPanel),
      );
    },
  };
}

/**
 * @param {Job} job
 * @param {AbortSignal} signal
 */
async function resultPanel({ id, state, result_rows: total }, signal) {
  if (state !== "succeeded") return panel("Result", "", empty("A job has a result once it has succeeded."));
  if (!total) return panel("Result", "", empty("The job emitted no rows."));
  const { text } = await request(`jobs/${id}/result?limit=${MOST_ROWS}`, { signal });
  const rows = text.trimEnd().split("\n").map(parse);
  const download = h("button", { type: "button", onclick: () => save(id).catch(showTrouble) }, "Download JSON Lines");
  return panel("Result", shownOf(rows.length, total, "row"), rowsTable("Result", rows), h("footer", {}, download));
}

/** @param {Output} output */
function outputPanel({ path, format: kind, records, bytes, published, sample }) {
  const about = [kind, format.bytes(bytes), shownOf(sample.length, records, "record")];
  if (!published) about.push("being moved into place");
  return panel(`Saved to ${path}`, about.join(" · "), sample.length > 0 && rowsTable(path, sample));
}

/**
 * @param {number} shown
 * @param {number} total
 * @param {string} noun
 */
function shownOf(shown, total, noun) {
  return `${shown < total ? `the first ${shown} of ` : ""}${format.count(total, noun)}`;
}

/**
 * Columns go by key if all rows are objects, and by position if all are arrays.
 * @param {string} label
 * @param {unknown[]} rows
 */
function rowsTable(label, rows) {
  const areArrays = rows.every(Array.isArray);
  const areObjects = rows.every((row) => row instanceof Object && !Array.isArray(row));
  let records = areArrays || areObjects ? rows.map((row) => new Map(Object.entries(Object(row)))) : [];
  let keys = [...new Set(records.flatMap((record) => [...record.keys()]))];
  if (keys.length === 0 || keys.length > MOST_COLUMNS) {
    records = rows.map((row) => new Map([["value", row]]));
    keys = ["value"];
  }
  const columns = keys.map((key) => ({
    title: key,
    kind: records.every((record) => typeof (record.get(key) ?? 0) === "number") ? "number" : undefined,
    cell: (/** @type {Map<string, unknown>} */ record) => cell(record.get(key)),
  }));
  return h("div", { class: "rows" }, table(label, columns, records));
}

/** @param {unknown} value */
function cell(value) {
  if (value === null) return h("span", { class: "muted" }, "null");
  const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  return text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text;
}

/**
 * A plain link would not carry the token.
 * @param {number} id
 */
async function save(id) {
  const { text } = await request(`jobs/${id}/result`);
  const href = URL.createObjectURL(new Blob([text], { type: "application/jsonl" }));
  h("a", { href, download: `job-${id}.jsonl` }).click();
  URL.revokeObjectURL(href);
}
