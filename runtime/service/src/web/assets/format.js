// Quantities as people read them.

import { now } from "./clock.js";

/** @import { Job, Task } from "../wire.js" */

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${(value / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const time = Math.max(0, milliseconds);
  const seconds = Math.floor(time / 1000);
  if (time < 1000) return `${Number(time.toFixed(time < 10 ? 2 : 0))} ms`;
  if (seconds < 60) return `${Number((time / 1000).toFixed(seconds < 10 ? 2 : 1))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} d ${Math.floor(seconds / 3600) % 24} h`;
}

/**
 * How long something has run, in milliseconds.
 * @param {{started_ms: number | null, finished_ms: number | null}} run
 */
export function elapsed(run) {
  return run.started_ms === null ? 0 : (run.finished_ms ?? now()) - run.started_ms;
}

/**
 * Its time in a slot, in milliseconds.
 * @param {Task} task
 */
export function taskTime(task) {
  return task.figures.run_micros / 1000 || elapsed(task);
}

/** @param {Job} job */
export function runningTime(job) {
  if (job.started_at === null || job.state === "queued") return "";
  return duration((job.finished_at ? Date.parse(job.finished_at) : now()) - Date.parse(job.started_at));
}

/** @param {string} time */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date(now()).toDateString();
  return date.toLocaleString(undefined, { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
}

/** @param {string} full */
export function digest(full) {
  return full.slice(0, 12);
}

/**
 * Arguments on one line, quoted where their bounds would not show.
 * @param {string[]} args
 */
export function commandLine(args) {
  return args.map((arg) => (/^[^\s"]+$/.test(arg) ? arg : JSON.stringify(arg))).join(" ");
}
