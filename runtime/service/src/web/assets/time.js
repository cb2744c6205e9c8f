// Where a job's time went: the stages of all its actions, the longest first.

import { href } from "./address.js";
import { get } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { badge, bar, empty, panel, table } from "./widgets.js";

/** @import { Tab } from "./job.js" */
/** @import { Column } from "./widgets.js" */
/** @import { Action, Stage } from "../wire.js" */
/** @typedef {{action: Action, stage: Stage, time: number}} TimedStage */

const MOST_STAGES = 200;

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Tab}
 */
export function timeTab(id, signal) {
  const stages = h("div");
  return {
    element: h("div", {}, stages),
    async update() {
      /** @type {{actions: Action[]}} */
      const { actions } = await get(`jobs/${id}/actions`, signal);
      render(stages, stagesPanel(id, byTime(actions)));
    },
  };
}

/** @param {Action[]} actions */
function byTime(actions) {
  return actions
    .flatMap((action) => action.stages.map((stage) => ({ action, stage, time: format.elapsed(stage) })))
    .filter(({ stage }) => stage.started_ms !== null)
    .sort((a, b) => b.time - a.time);
}

/**
 * @param {string} id
 * @param {TimedStage[]} stages
 */
function stagesPanel(id, stages) {
  const title = "Stages by time";
  const [longest] = stages;
  if (!longest) return panel(title, "", empty("No stage has started."));
  /** @type {Column<TimedStage>[]} */
  const columns = [
    {
      title: "Stage",
      cell: ({ action, stage }) =>
        h("a", { href: href(["jobs", id, "stages"], { action: action.id, stage: stage.id }) }, `Stage ${stage.id}`),
    },
    { title: "Ran for", cell: ({ time }) => h("span", { class: "share" }, bar(time, longest.time, "running"), format.duration(time)) },
    { title: "Time of finished tasks", kind: "number", cell: ({ stage }) => format.duration(stage.figures.run_micros / 1000) },
    { title: "Tasks", kind: "number", cell: ({ stage }) => format.number(stage.tasks) },
    { title: "State", cell: ({ stage }) => badge(stage.state) },
    { title: "Operators", kind: "wrap", cell: ({ stage }) => stage.operators.map(({ name }) => name).join(", ") },
    { title: "Action", kind: "wrap", cell: ({ action }) => `${action.id}: ${action.name} at ${action.site}` },
  ];
  const all = format.count(stages.length, "stage");
  const rows = table(title, columns, stages.slice(0, MOST_STAGES), ({ stage }) => ({ "data-key": stage.id }));
  return panel(title, stages.length > MOST_STAGES ? `the longest ${MOST_STAGES} of ${all}` : all, rows);
}
