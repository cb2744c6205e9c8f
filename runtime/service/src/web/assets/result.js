// A job's result rows, and samples of the files that it saved.

import { download, getText } from "./api.js";
import { h, render } from "./dom.js";
import { filesHref } from "./files.js";
import { actionButton } from "./form.js";
import * as format from "./format.js";
import { elementsAt } from "./json-text.js";
import { rowsTable } from "./rows.js";
import { empty, panel } from "./widgets.js";

/** @import { Tab } from "./job.js" */
/** @import { Job, Output } from "../wire.js" */

const MAX_ROWS = 200;
const MAX_SAMPLES = 20;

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
      const outputs = elementsAt(await getText(`jobs/${id}/outputs`, { signal }), "outputs");
      const hasOnlyOutputs = outputs.length > 0 && job.result_rows === 0;
      render(
        element,
        !hasOnlyOutputs && (await resultPanel(job, signal)),
        outputs.map((output, index) => outputPanel(output, job.tenant, index >= outputs.length - MAX_SAMPLES)),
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
  const rows = (await getText(`jobs/${id}/result?limit=${MAX_ROWS}`, { signal })).trimEnd().split("\n");
  const button = actionButton("Download JSON Lines", {}, () => download(`jobs/${id}/result`, `job-${id}.jsonl`));
  return panel("Result", describeShownCount(rows.length, total, "row"), rowsTable("Result", rows), h("footer", {}, button));
}

/**
 * @param {string} json An output's.
 * @param {string} tenant
 * @param {boolean} withSample
 */
function outputPanel(json, tenant, withSample) {
  /** @type {Output} */
  const { path, format: kind, records, bytes, published } = JSON.parse(json);
  const sample = withSample ? elementsAt(json, "sample") : [];
  const about = [kind, format.bytes(bytes), describeShownCount(sample.length || records, records, "record")];
  if (!published) about.push(kind === "table" ? "being loaded" : "being moved into place");
  return panel(
    `Saved to ${path}`,
    about.join(" · "),
    sample.length > 0 && rowsTable(path, sample),
    kind !== "table" && h("footer", {}, h("a", { href: filesHref(path, tenant) }, "Browse and download the files")),
  );
}

/**
 * @param {number} shown
 * @param {number} total
 * @param {string} noun
 */
function describeShownCount(shown, total, noun) {
  return `${shown < total ? `the first ${shown} of ` : ""}${format.count(total, noun)}`;
}
