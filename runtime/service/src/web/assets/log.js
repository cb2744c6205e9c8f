// A job's log, which grows while the job runs.

import { request } from "./api.js";
import { h, text } from "./dom.js";
import { empty } from "./widgets.js";

/** @import { Tab } from "./job.js" */

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Tab}
 */
export function logTab(id, signal) {
  const log = h("pre", { class: "log", tabindex: 0, role: "log", "aria-label": "Log" });
  const element = h("section", { class: "panel" }, empty("The job has printed nothing."));
  let offset = 0;
  return {
    element,
    async update(job) {
      if (job.log_bytes <= offset) return;
      const piece = await request(`jobs/${id}/logs?offset=${offset}`, { signal });
      offset += piece.bytes;
      const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
      if (!log.isConnected) element.replaceChildren(log);
      log.append(text(piece.text));
      if (isAtEnd) log.scrollTop = log.scrollHeight;
    },
  };
}
