// Shows rows of JSON as a table, with their keys in order and their numbers as they were written.

import { h } from "./dom.js";
import { members } from "./json-text.js";
import { abridged, table } from "./widgets.js";

const MAX_COLUMNS = 50;
const MAX_CELL_CHARS = 200;

/**
 * Columns go by key if all rows are objects, and by position if all are arrays.
 * @param {string} label
 * @param {string[]} rows The JSON of each.
 */
export function rowsTable(label, rows) {
  const haveColumns = ["{", "["].some((opening) => rows.every((row) => row.trimStart().startsWith(opening)));
  let records = haveColumns ? rows.map((row) => new Map(members(row))) : [];
  let keys = [...new Set(records.flatMap((record) => [...record.keys()]))];
  if (keys.length === 0 || keys.length > MAX_COLUMNS) {
    records = rows.map((row) => new Map([["value", row.trim()]]));
    keys = ["value"];
  }
  const columns = keys.map((key) => ({
    title: key,
    kind: records.every((record) => /^[-\dn]/.test(record.get(key) ?? "null")) ? "number" : undefined,
    cell: (/** @type {Map<string, string>} */ record) => cell(record.get(key) ?? ""),
  }));
  return h("div", { class: "rows" }, table(label, columns, records));
}

/** @param {string} json */
function cell(json) {
  if (json === "null") return h("span", { class: "muted" }, "null");
  return abridged(json.startsWith('"') ? JSON.parse(json) : json, MAX_CELL_CHARS);
}
