// How a job runs: one action's graph, the timeline of all tasks, and one stage in detail.

import { go, hrefWith, watchQuery } from "./address.js";
import { get } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { graph } from "./graph.js";
import { poll } from "./live.js";
import { stageDetail } from "./stage-detail.js";
import { Timeline } from "./timeline.js";
import { empty, failure } from "./widgets.js";

/** @import { Tab } from "./job.js" */
/** @import { Action, Job, Stage, StageQuantiles, Task } from "../wire.js" */

const MAX_STAGES = 300;
const MAX_TASKS = 250_000;

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Tab}
 */
export function stagesTab(id, signal) {
  /** @type {Job | undefined} */
  let job;
  /** @type {Action[]} */
  let actions = [];
  /** @type {Task[]} */
  let tasks = [];
  /** @type {StageQuantiles[]} */
  let quantiles = [];
  /** Until the address names an action or a stage, the view follows the job. */
  let chosen = new URLSearchParams();
  /** Whether `tasks` and `quantiles` were loaded after the job ended. */
  let areTasksFinal = false;
  let isWatchingTasks = false;
  let revealed = -1;

  const picker = h("select", { "aria-label": "Action" });
  const caption = h("span", { class: "muted" });
  const drawing = h("div", { class: "scroller drawing" });
  const errors = h("div");
  const detail = h("div");
  const timeline = new Timeline((task) => choose({ action: task.action, stage: task.stage }), signal);
  picker.onchange = () => choose({ action: Number(picker.value) });

  watchQuery(signal, (query) => {
    chosen = query;
    draw();
  });

  function draw() {
    if (!job) return;
    const isChosen = (/** @type {Stage} */ stage) => String(stage.id) === chosen.get("stage");
    const action =
      actions.find((action) => action.stages.some(isChosen)) ??
      actions.find((action) => String(action.id) === chosen.get("action")) ??
      actions.findLast((action) => action.error && job?.state === "failed") ??
      actions.at(-1);
    render(errors, action && actionError(action, job));
    picker.hidden = actions.length < 2;
    timeline.element.hidden = tasks.length === 0;
    if (!action?.stages.length) {
      const isOver = job.finished_at;
      render(drawing, empty(isOver ? "No stage ran." : "The stages appear at the job's first action."));
      return render(detail);
    }
    const stages = action.stages.slice(-MAX_STAGES);
    const stage = action.stages.find(isChosen) ?? defaultStage(stages);
    const cut = stages.length < action.stages.length;
    render(picker, actions.map((action) => h("option", { value: action.id }, describe(action))));
    picker.value = String(action.id);
    render(
      caption,
      `${action.name} at ${action.site}`,
      action.replayed && ", replayed from an earlier attempt",
      cut && ` (the last ${MAX_STAGES} of ${format.count(action.stages.length, "stage")})`,
    );
    render(drawing, graph(stages, stage.id, (stage) => choose({ action: action.id, stage })));
    if (stage.id !== revealed) reveal(drawing);
    revealed = stage.id;
    render(
      detail,
      stageDetail(
        stage,
        quantiles.find((figures) => figures.stage === stage.id),
        tasks.filter((task) => task.stage === stage.id),
        areTasksFinal,
      ),
    );
  }

  // Tasks can be many, so they refresh at a pace of their own.
  async function refreshTasks() {
    const isLast = Boolean(job?.finished_at);
    const isFirst = tasks.length === 0;
    quantiles = (await get(`jobs/${id}/quantiles`, signal)).stages;
    for await (const { loaded, isDone, isCut } of loadTasks(id, signal)) {
      if (!isDone && !isFirst) continue;
      tasks = loaded;
      areTasksFinal = isLast && isDone;
      timeline.show(tasks, isCut ? "the first " : isDone ? "" : "loading… ");
      draw();
    }
    return !isLast;
  }

  return {
    element: h(
      "div",
      {},
      errors,
      h("section", { class: "panel" }, h("header", {}, h("h2", {}, "Stages"), picker, caption), drawing),
      timeline.element,
      detail,
    ),
    async update(latest) {
      job = latest;
      actions = (await get(`jobs/${id}/actions`, signal)).actions;
      draw();
      if (!isWatchingTasks) poll(signal, 1000, refreshTasks);
      isWatchingTasks = true;
    },
  };
}

/** @param {{action: number, stage?: number}} choice */
function choose({ action, stage }) {
  go(hrefWith({ action, stage }));
}

/**
 * An action's error, unless the job's own says as much. `main` may have handled or replaced it.
 * @param {Action} action
 * @param {Job} job
 */
function actionError({ id, name, error }, job) {
  if (!error || job.error?.message.includes(error.message)) return null;
  return failure(error, `Action ${id} (${name}) failed`);
}

/**
 * Yields all the tasks so far, after each page of them.
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function* loadTasks(id, signal) {
  const query = new URLSearchParams({ limit: "10000" });
  /** @type {Task[]} */
  let loaded = [];
  for (let isDone = false; !isDone; ) {
    /** @type {{tasks: Task[], next: string | null}} */
    const { tasks, next } = await get(`jobs/${id}/tasks?${query}`, signal);
    loaded = loaded.concat(tasks);
    const isCut = next !== null && loaded.length >= MAX_TASKS;
    isDone = next === null || isCut;
    query.set("after", next ?? "");
    yield { loaded, isDone, isCut };
  }
}

/**
 * Scrolls a wide graph sideways to its selected stage, if that is out of sight. The page stays put.
 * @param {HTMLElement} drawing
 */
function reveal(drawing) {
  const frame = drawing.getBoundingClientRect();
  const card = drawing.querySelector('[aria-pressed="true"]')?.getBoundingClientRect();
  if (card && (card.left < frame.left || card.right > frame.right)) {
    drawing.scrollLeft += card.left - frame.left - (frame.width - card.width) / 2;
  }
}

/**
 * The stage that failed, or else one that runs or was stopped, or else the slowest.
 * @param {Stage[]} stages
 */
function defaultStage(stages) {
  return (
    stages.find(({ state }) => state === "failed") ??
    stages.find(({ state }) => state === "running") ??
    stages.find(({ state, started_ms }) => state === "cancelled" && started_ms !== null) ??
    stages.reduce((slowest, stage) => (format.elapsed(stage) >= format.elapsed(slowest) ? stage : slowest))
  );
}

/** @param {Action} action */
function describe(action) {
  const outcome = action.state === "succeeded" ? format.duration(format.elapsed(action)) : action.state;
  return `Action ${action.id}: ${action.name} (${action.replayed ? "replayed" : outcome})`;
}
