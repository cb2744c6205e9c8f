// The live workers and their load.

import { get } from "./api.js";
import { now } from "./clock.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { badge, bar, empty, table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @import { Worker } from "../wire.js" */

/** @type {Column<Worker>[]} */
const COLUMNS = [
  { title: "Worker", kind: "mono", cell: (worker) => worker.id },
  { title: "State", cell: (worker) => badge(worker.draining ? "draining" : "serving") },
  { title: "Address", kind: "mono", cell: (worker) => worker.address },
  { title: "Slots in use", cell: (worker) => share(worker.running_tasks, worker.slots) },
  { title: "Drivers", cell: (worker) => share(worker.running_drivers, worker.drivers) },
  { title: "Waiting", kind: "number", cell: (worker) => format.number(worker.waiting_tasks) },
  { title: "In memory", kind: "number", cell: (worker) => format.bytes(worker.block_memory_bytes) },
  { title: "On disk", kind: "number", cell: (worker) => format.bytes(worker.block_disk_bytes) },
  { title: "Up", kind: "number", cell: (worker) => format.duration(now() - Date.parse(worker.started_at)) },
  { title: "Version", cell: (worker) => worker.version },
];

/** @param {AbortSignal} signal */
export function workersPage(signal) {
  const page = h("div");
  poll(signal, 1000, async () => {
    /** @type {{workers: Worker[]}} */
    const { workers } = await get("workers", signal);
    const busy = workers.reduce((sum, worker) => sum + worker.running_tasks, 0);
    const slots = workers.reduce((sum, worker) => sum + worker.slots, 0);
    const summary = `${format.number(busy)} of ${format.count(slots, "slot")} in use`;
    const list = table("Workers", COLUMNS, workers, (worker) => ({ "data-key": worker.id }));
    render(
      page,
      h("div", { class: "heading" }, h("h1", {}, "Workers"), h("span", { class: "muted" }, summary)),
      h("section", { class: "panel" }, workers.length ? list : empty("No worker has a live lease.")),
    );
    return true;
  });
  return page;
}

/**
 * @param {number} used
 * @param {number} total
 */
function share(used, total) {
  return h("span", { class: "share" }, bar(used, total, "running"), `${used} / ${total}`);
}
