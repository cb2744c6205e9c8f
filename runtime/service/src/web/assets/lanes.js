// Arranges tasks in rows for the timeline: a band for each worker, and in it a lane for each task
// that ran at the same time as the others.

import { taskTime } from "./format.js";

/** @import { Task } from "../wire.js" */
/** @typedef {{task: Task, start: number, end: number}} Run In milliseconds from the first start. */
/** @typedef {{worker: string, lanes: Run[][]}} Band */

/** Times come in whole milliseconds, so tasks that overlap by no more than this did not. */
const ROUNDING = 1;

/** @param {Task[]} tasks */
export function arrange(tasks) {
  const now = Date.now();
  const origin = tasks.reduce((first, task) => Math.min(first, task.started_ms), Infinity);
  const runs = tasks
    .map((task) => {
      const end = (task.finished_ms ?? now) - origin;
      // A task counts as started once it is sent to a worker, where it may wait for a slot.
      return { task, start: Math.max(task.started_ms - origin, end - taskTime(task)), end };
    })
    .sort((a, b) => a.start - b.start || a.end - b.end);
  /** @type {Map<string, Run[][]>} */
  const workers = new Map();
  let length = 1;
  for (const run of runs) {
    const lanes = workers.get(run.task.worker) ?? [];
    workers.set(run.task.worker, lanes);
    const free = lanes.find((lane) => (lane.at(-1)?.end ?? 0) <= run.start + ROUNDING);
    if (free) free.push(run);
    else lanes.push([run]);
    length = Math.max(length, run.end);
  }
  /** @type {Band[]} */
  const bands = [...workers].map(([worker, lanes]) => ({ worker, lanes }));
  return { bands: bands.sort((a, b) => a.worker.localeCompare(b.worker)), length };
}

/**
 * The run of a lane that is nearest to a time, if it is within `slack` of it.
 * @param {Run[]} lane
 * @param {number} time
 * @param {number} slack
 */
export function runAt(lane, time, slack) {
  const before = lane.findLastIndex((run) => run.start <= time);
  return [lane[before], lane[before + 1]].find((run) => run && run.start - slack <= time && time <= run.end + slack);
}
