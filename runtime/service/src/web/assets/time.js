// Where a job's time went: the stages of all its actions, the longest first, and one stage's profile.

import { href, hrefWith, watchQuery } from "./address.js";
import { download, get } from "./api.js";
import { h, render } from "./dom.js";
import { FlameGraph } from "./flame-graph.js";
import { actionButton } from "./form.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { badge, bar, empty, panel, table } from "./widgets.js";

/** @import { Tab } from "./job.js" */
/** @import { Column } from "./widgets.js" */
/** @import { Action, Job, Profile, Stage } from "../wire.js" */
/** @typedef {{action: Action, stage: Stage, time: number}} TimedStage */

const MAX_STAGES = 200;

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Tab}
 */
export function timeTab(id, signal) {
  const list = h("div", { class: "stage-times" });
  const profile = h("div");
  /** @type {Job | undefined} */
  let job;
  /** @type {TimedStage[]} */
  let stages = [];

  /**
   * Shows the stage that the address names, or else the longest.
   * @param {URLSearchParams} query
   * @param {AbortSignal} signal
   */
  function watchProfile(query, signal) {
    const [title, graph, notice] = [h("h2"), new FlameGraph(), h("div")];
    const save = () => download(`jobs/${id}/profile`, `job-${id}.speedscope.json`);
    const head = h("header", {}, title, actionButton("Download for speedscope", { class: "last" }, save));
    const section = h("section", { class: "panel" }, head, notice, graph.element);
    poll(signal, 1000, async () => {
      const isLast = Boolean(job?.finished_at);
      const stage = (stages.find(({ stage }) => String(stage.id) === query.get("stage")) ?? stages[0])?.stage;
      if (!stage) return !isLast;
      /** @type {Profile} */
      const { shared, profiles } = await get(`jobs/${id}/profile?stage=${stage.id}`, signal);
      const none = isLast ? "It has no sample: its tasks were too short, or retention has removed them." : "No sample yet.";
      render(title, `Profile of stage ${stage.id}`);
      render(notice, profiles.length === 0 && empty(none));
      graph.element.hidden = profiles.length === 0;
      for (const samples of profiles) graph.show(shared.frames, samples);
      if (!section.isConnected) profile.replaceChildren(section);
      return !isLast;
    });
  }

  return {
    element: h("div", {}, list, profile),
    async update(latest) {
      /** @type {{actions: Action[]}} */
      const { actions } = await get(`jobs/${id}/actions`, signal);
      const isFirst = !job;
      [job, stages] = [latest, byTime(actions)];
      render(list, stagesPanel(job, stages));
      if (!job.profile) render(profile, empty("To see which functions took the time, submit it with --profile."));
      else if (isFirst) watchQuery(signal, watchProfile);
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
 * @param {Job} job
 * @param {TimedStage[]} stages
 */
function stagesPanel({ id, profile }, stages) {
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
  if (profile) columns.splice(1, 0, { title: "Profile", cell: ({ stage }) => profileLink(stage) });
  const all = format.count(stages.length, "stage");
  const rows = table(title, columns, stages.slice(0, MAX_STAGES), ({ stage }) => ({ "data-key": stage.id }));
  return panel(title, stages.length > MAX_STAGES ? `the longest ${MAX_STAGES} of ${all}` : all, rows);
}

/** @param {Stage} stage */
function profileLink({ id }) {
  return h("a", { href: hrefWith({ stage: id }), "aria-label": `Flame graph of stage ${id}` }, "Flame graph");
}
