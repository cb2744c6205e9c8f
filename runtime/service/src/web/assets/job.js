// One job: its state and options, and a tab each for its stages, its result and its log.

import { get, post } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { poll, showTrouble } from "./live.js";
import { logTab } from "./log.js";
import { resultTab } from "./result.js";
import { stagesTab } from "./stages.js";
import { bar, facts, failure, jobBadge, labels } from "./widgets.js";

/** @import { Job } from "../wire.js" */

/**
 * @typedef {object} Tab
 * @property {HTMLElement} element
 * @property {(job: Job) => Promise<void>} update Called at each refresh, the last with the job ended.
 */

/** @type {Record<string, (id: string, signal: AbortSignal) => Tab>} */
const TABS = { stages: stagesTab, result: resultTab, log: logTab };

/**
 * @param {string} id
 * @param {string | undefined} wanted The tab's name.
 * @param {AbortSignal} signal
 */
export function jobPage(id, wanted, signal) {
  const [shown, makeTab] = Object.entries(TABS).find(([name]) => name === wanted) ?? ["stages", stagesTab];
  const tab = makeTab(id, signal);
  const summary = h("div");
  poll(signal, 500, async () => {
    /** @type {Job} */
    const job = await get(`jobs/${id}`, signal);
    const isLive = job.state === "queued" || job.state === "running";
    const error = job.state !== "cancelled" && job.error;
    render(summary, heading(job, isLive), overview(job), error && failure(error), tabs(job, shown));
    await tab.update(job);
    return isLive;
  });
  return h("div", {}, summary, tab.element);
}

/**
 * @param {Job} job
 * @param {boolean} isLive
 */
function heading(job, isLive) {
  const cancel = () => post(`jobs/${job.id}/cancel`).catch(showTrouble);
  const retry = () =>
    post(`jobs/${job.id}/retry`).then((again) => (location.hash = `#/jobs/${again.id}`), showTrouble);
  // Keyed apart, so that a press meant for one never lands on the other.
  const button = isLive
    ? h("button", { "data-key": "cancel", class: "danger last", onclick: cancel }, "Cancel")
    : h("button", { "data-key": "retry", class: "last", onclick: retry }, "Run again");
  return h(
    "div",
    { class: "heading" },
    h("h1", {}, h("span", { class: "muted" }, `#${job.id} `), job.name || format.digest(job.module)),
    h("span", { role: "status" }, jobBadge(job)),
    h("span", { class: "muted" }, job.waiting),
    button,
  );
}

/** @param {Job} job */
function overview(job) {
  const { tasks_done: done, tasks_total: total } = job.progress;
  const counters = Object.entries(job.counters);
  const code = (/** @type {string | null} */ text) => text && h("code", {}, text);
  return h(
    "section",
    { class: "panel overview", "aria-label": "Overview" },
    bar(done, total, job.state),
    facts([
      ["Tasks", `${format.number(done)} / ${format.number(total)}`],
      ["Ran for", format.runningTime(job)],
      ["Submitted", format.moment(job.created_at)],
      ["Attempt", job.attempt > 0 && `${job.attempt} of ${job.max_attempts}`],
      ["Driver", code(job.worker)],
      ["Module", h("code", { title: job.module }, format.digest(job.module))],
      ["Seed", code(String(job.seed))],
      ["Tenant", job.tenant !== "default" && job.tenant],
      ["Priority", job.priority],
      ["Memory", job.memory_mb && `${format.number(job.memory_mb)} MB`],
      ["Parallelism", job.parallelism && String(job.parallelism)],
      ["Timeout", job.timeout_secs && format.duration(job.timeout_secs * 1000)],
      ["Repeats", job.retry_of && h("a", { href: `#/jobs/${job.retry_of}` }, `#${job.retry_of}`)],
      ["Labels", labels(job)],
      ["Arguments", code(format.commandLine(job.args))],
    ]),
    counters.length > 0 &&
      h(
        "div",
        { class: "counters" },
        h("h2", {}, "Counters"),
        facts(counters.map(([name, value]) => [name, value.toLocaleString("en")])),
      ),
  );
}

/**
 * @param {Job} job
 * @param {string} shown
 */
function tabs(job, shown) {
  /** @type {Record<string, string | false>} */
  const sizes = {
    result: job.result_rows !== null && format.count(job.result_rows, "row"),
    log: job.log_bytes > 0 && format.bytes(job.log_bytes),
  };
  const links = Object.keys(TABS).map((name) =>
    h(
      "a",
      { href: `#/jobs/${job.id}/${name}`, "aria-current": name === shown && "page" },
      name,
      sizes[name] && h("small", {}, sizes[name]),
    ),
  );
  return h("nav", { class: "tabs", "aria-label": "Views of the job" }, links);
}
