// One stage: how its work is spread over its tasks, and the tasks that stand out.

import { h } from "./dom.js";
import * as format from "./format.js";
import { abridged, badge, empty, facts, panel, table } from "./widgets.js";

/** @import { Attributes } from "./dom.js" */
/** @import { Column } from "./widgets.js" */
/** @import { Measure, Stage, StageQuantiles, Task } from "../wire.js" */
/** @typedef {{key: Measure, title: string, show: (value: number) => string, floor: number}} Row */

/** The table shows this many failed or retried tasks, and this many of the slowest. */
const MAX_TASKS = 6;
const MAX_ERROR_CHARS = 120;
/** A maximum this many times the median is skew, unless it is below the row's floor. */
const SKEW_FACTOR = 3;
/** @type {Record<string, number>} A task that was only repeated has 1. */
const URGENCY = { failed: 3, lost: 2 };

/** @param {number} micros */
const time = (micros) => format.duration(micros / 1000);

/** @type {Row[]} */
const MEASURES = [
  { key: "run_micros", title: "Time", show: time, floor: 100_000 },
  { key: "records_in", title: "Records in", show: format.number, floor: 10_000 },
  { key: "input_bytes", title: "Input", show: format.bytes, floor: 2 ** 20 },
  { key: "shuffle_read_bytes", title: "Shuffle read", show: format.bytes, floor: 2 ** 20 },
  { key: "shuffle_write_bytes", title: "Shuffle write", show: format.bytes, floor: 2 ** 20 },
  { key: "spill_bytes", title: "Spill", show: format.bytes, floor: 2 ** 20 },
];

/** @type {Column<Task>[]} */
const TASK_COLUMNS = [
  { title: "Partition", kind: "number", cell: (task) => task.partition },
  { title: "Run", cell: (task) => `${task.attempt}${task.speculative ? ", speculative" : ""}` },
  { title: "State", cell: (task) => badge(task.state) },
  { title: "Worker", kind: "mono", cell: (task) => task.worker },
  { title: "Time", kind: "number", cell: (task) => format.duration(format.taskTime(task)) },
  { title: "Records in", kind: "number", cell: (task) => format.number(task.figures.records_in) },
  { title: "", kind: "wrap", cell: ({ error }) => error && h("div", { class: "problem" }, abridged(error.message, MAX_ERROR_CHARS)) },
];

/**
 * @param {Stage} stage
 * @param {StageQuantiles | undefined} quantiles
 * @param {Task[]} tasks
 * @param {boolean} areTasksFinal Whether they were loaded after the job ended.
 */
export function stageDetail(stage, quantiles, tasks, areTasksFinal) {
  const title = `Stage ${stage.id}`;
  const lines = stage.operators.map(({ name, site }) => `${name} at ${site}`).join("\n");
  const operators = h("details", { class: "sites" }, h("summary", {}, "Operators and their source lines"), h("pre", {}, lines));
  if (stage.skipped) return panel(title, "", empty("Skipped: its output already existed, or was not needed."), operators);
  /** @type {(task: Task) => Attributes} */
  const key = (task) => ({ "data-key": `${task.partition}.${task.attempt}` });
  return panel(
    title,
    quantiles && `over ${format.count(quantiles.tasks, "task")} that succeeded`,
    quantiles ? quantilesTable(stage, quantiles) : totals(stage, areTasksFinal),
    tasks.length > 0 && [
      h("h3", {}, "Failed, repeated and slowest tasks"),
      table("Tasks", TASK_COLUMNS, notableTasks(tasks), key),
    ],
    operators,
  );
}

/**
 * What is known of a stage without its tasks.
 * @param {Stage} stage
 * @param {boolean} areTasksFinal
 */
function totals(stage, areTasksFinal) {
  if (stage.tasks_done === 0) return empty("No task has succeeded.");
  return [
    facts(MEASURES.map(({ key, title, show }) => [title, stage.figures[key] > 0 && show(stage.figures[key])])),
    empty(areTasksFinal ? "Its tasks are no longer kept: retention has removed them." : "Loading its tasks…"),
  ];
}

/**
 * @param {Stage} stage
 * @param {StageQuantiles} quantiles
 */
function quantilesTable(stage, quantiles) {
  /** @type {Column<Row>[]} */
  const columns = [
    { title: "Per task", cell: (row) => row.title },
    ...["Minimum", "25%", "Median", "75%", "Maximum"].map((title, index) => ({
      title,
      kind: "number",
      cell: (/** @type {Row} */ row) => row.show(quantiles[row.key][index] ?? 0),
    })),
    { title: "Total", kind: "number", cell: (row) => row.show(stage.figures[row.key]) },
    { title: "", kind: "wide", cell: (row) => boxPlot(quantiles[row.key], row.floor) },
  ];
  return table("Quantiles", columns, MEASURES.filter(({ key }) => quantiles[key].some(Boolean)));
}

/**
 * @param {number[]} quantiles
 * @param {number} floor
 */
function boxPlot([least = 0, lower = 0, median = 0, upper = 0, most = 0], floor) {
  /** @type {(kind: string, from: number, to: number) => HTMLElement} */
  const part = (kind, from, to) =>
    h("span", { class: kind, style: `left: ${(100 * from) / most}%; width: ${(100 * (to - from)) / most}%` });
  const times = median ? `: ${format.number(Math.round(most / median))}× the median` : "";
  return h(
    "span",
    { class: "share" },
    h("span", { class: "box-plot" }, part("range", least, most), part("box", lower, upper), part("median", median, median)),
    most >= floor && most >= SKEW_FACTOR * median && h("span", { class: "chip skew" }, `skew${times}`),
  );
}

/** @param {Task[]} tasks */
function notableTasks(tasks) {
  /** @param {Task} task */
  const urgency = (task) => URGENCY[task.state] ?? Number(task.attempt > 1);
  /** @type {(a: Task, b: Task) => number} */
  const slowerFirst = (a, b) => format.taskTime(b) - format.taskTime(a);
  const failedOrRetried = topTasks(tasks.filter(urgency), (a, b) => urgency(b) - urgency(a) || slowerFirst(a, b));
  return [...new Set([...failedOrRetried, ...topTasks(tasks, slowerFirst)])];
}

/**
 * @param {Task[]} tasks
 * @param {(a: Task, b: Task) => number} order
 */
function topTasks(tasks, order) {
  /** @type {Task[]} */
  let best = [];
  // Sorting all the tasks would slow each refresh of a large stage.
  for (const task of tasks) {
    const last = best[MAX_TASKS - 1];
    if (!last || order(task, last) < 0) best = [...best, task].sort(order).slice(0, MAX_TASKS);
  }
  return best;
}
