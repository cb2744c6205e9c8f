// Arranges tasks in rows for the timeline: a band for each worker, and in it a lane for each task
// that ran at the same time as the others.

import { now } from "./clock.js";

/** @import { Task } from "../wire.js" */
/** @typedef {{task: Task, start: number, end: number}} Run In milliseconds from the first start. */
/** @typedef {{worker: string, lanes: Run[][]}} Band */

/** Times come in whole milliseconds, so an overlap of no more than this is only rounding. */
const OVERLAP_TOLERANCE_MILLIS = 1;

/** @param {Task[]} tasks */
export function arrange(tasks) {
  const present = now();
  const origin = tasks.reduce((first, task) => Math.min(first, task.started_ms), Infinity);
  const runs = tasks
    // A task that was stopped before it got a slot needs no lane.
    .filter((task) => task.state !== "cancelled" || task.finished_ms !== task.started_ms)
    .map((task) => {
      const start = task.started_ms - origin;
      return { task, start, end: Math.max(start, (task.finished_ms ?? present) - origin) };
    })
    .sort((a, b) => a.start - b.start || a.end - b.end);
  /** @type {Map<string, Run[][]>} */
  const workers = new Map();
  let length = 1;
  for (const run of runs) {
    const lanes = workers.get(run.task.worker) ?? [];
    workers.set(run.task.worker, lanes);
    const free = lanes.find((lane) => isFreeAt(lane, run.start));
    if (free) free.push(run);
    else lanes.push([run]);
    length = Math.max(length, run.end);
  }
  /** @type {Band[]} */
  const bands = [...workers].map(([worker, lanes]) => ({ worker, lanes }));
  return { bands: bands.sort((a, b) => a.worker.localeCompare(b.worker)), length };
}

/**
 * @param {Run[]} lane
 * @param {number} time
 */
function isFreeAt(lane, time) {
  const last = lane.at(-1);
  // A task that still runs keeps its lane, even if the clock here is behind its start.
  return last?.task.state !== "running" && (last?.end ?? 0) <= time + OVERLAP_TOLERANCE_MILLIS;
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
