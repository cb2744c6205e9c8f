// A job's log, which grows while the job runs.

import { h, text } from "./dom.js";
import { request } from "./request.js";
import { empty } from "./widgets.js";

/** @import { Tab } from "./job.js" */

/** A terminal's commands: colours and cursor moves (CSI), and titles and links (OSC). */
// eslint-disable-next-line no-control-regex
const ESCAPE_SEQUENCE = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)/g;

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Tab}
 */
export function logTab(id, signal) {
  const log = h("pre", { class: "log", tabindex: 0, role: "log", "aria-label": "Log" }, h("span"));
  const element = h("section", { class: "panel" });
  let offset = 0;
  /** The log's next piece may continue this line, or overwrite it. */
  let unfinishedLine = "";
  return {
    element,
    async update(job) {
      if (job.log_bytes === 0) return element.replaceChildren(empty("The job has printed nothing."));
      if (job.log_bytes <= offset) return;
      const piece = await request(`jobs/${id}/logs?offset=${offset}`, { signal });
      if (piece.size === 0) return element.replaceChildren(empty("The log is no longer kept: retention has removed it."));
      const lines = (unfinishedLine + (await piece.text())).split("\n");
      offset += piece.size;
      unfinishedLine = lines.pop() ?? "";
      const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
      if (!log.isConnected) element.replaceChildren(log);
      log.lastChild?.replaceWith(text(lines.map((line) => `${plainLine(line)}\n`).join("")), text(plainLine(unfinishedLine)));
      if (isAtEnd) log.scrollTop = log.scrollHeight;
    },
  };
}

/**
 * Strips a terminal's commands. If `\r` redraws the line, as a progress bar does, only its last form is kept.
 * @param {string} line
 */
function plainLine(line) {
  return line.replace(ESCAPE_SEQUENCE, "").split("\r").findLast(Boolean) ?? "";
}
