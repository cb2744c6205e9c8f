// One job: its state and options, and a tab each for its stages, its time, its result and its log.

import { go, href } from "./address.js";
import { call, createJob, get } from "./api.js";
import { h, render } from "./dom.js";
import { filesHref } from "./files.js";
import { actionButton } from "./form.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { logTab } from "./log.js";
import { resultTab } from "./result.js";
import { stagesTab } from "./stages.js";
import { timeTab } from "./time.js";
import { abridged, bar, facts, failure, jobBadge, labels } from "./widgets.js";

/** @import { Job, Output } from "../wire.js" */

/** The overview links to this many of the last outputs, and the Result tab to all. */
const MAX_OUTPUTS = 3;

/**
 * @typedef {object} Tab
 * @property {HTMLElement} element
 * @property {(job: Job) => Promise<void>} update Called at each refresh, the last with the job ended.
 */

/** @type {Record<string, (id: string, signal: AbortSignal) => Tab>} */
const TABS = { stages: stagesTab, time: timeTab, result: resultTab, log: logTab };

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
    /** @type {{outputs: Output[]}} */
    const { outputs } = await get(`jobs/${id}/outputs?samples=false`, signal);
    const isLive = job.state === "queued" || job.state === "running";
    // A cancel's message is shown only if it has further lines, which name the tasks that it interrupted.
    const error = (job.state !== "cancelled" || job.error?.message.includes("\n")) && job.error;
    render(summary, heading(job, isLive), overview(job, outputs), error && failure(error, job.state === "cancelled" ? "Stopped" : "Error"), tabs(job, outputs, shown));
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
  const cancel = () => call(`jobs/${job.id}/cancel`, { method: "POST", mayWait: true });
  const retry = async () => go(href(["jobs", (await createJob(`jobs/${job.id}/retry`)).id]));
  return h(
    "div",
    { class: "heading" },
    h("h1", {}, h("span", { class: "muted" }, `#${job.id} `), job.name || format.digest(job.module)),
    h("span", { role: "status" }, jobBadge(job)),
    h("span", { class: "muted" }, job.waiting),
    // Each button has a place of its own, so that a click meant for one never lands on the other.
    h(
      "span",
      { class: "buttons last" },
      actionButton("Cancel", { class: "danger", disabled: !isLive }, cancel),
      actionButton("Run again", { disabled: isLive }, retry),
    ),
  );
}

/**
 * @param {Job} job
 * @param {Output[]} outputs
 */
function overview(job, outputs) {
  const paths = [...new Set(outputs.map(({ path }) => path))];
  const isTable = (/** @type {string} */ path) => outputs.some((it) => it.path === path && it.format === "table");
  const saved = paths
    .slice(-MAX_OUTPUTS)
    .map((path) => (isTable(path) ? h("code", {}, path) : h("a", { class: "name", href: filesHref(path, job.tenant) }, path)));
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
      ["Start at", job.start_at && format.moment(job.start_at)],
      ["Schedule", job.schedule && h("a", { href: href(["schedules", job.schedule]) }, job.schedule)],
      ["Tick", job.scheduled_for && format.moment(job.scheduled_for)],
      ["Attempt", job.attempt > 0 && `${job.attempt} of ${job.max_attempts + job.uncounted_attempts}`],
      ["Began at", job.earlier_attempts.length > 0 && job.worker && `action ${job.replayed_actions}`],
      ["Driver", code(job.worker)],
      ["Module", h("code", {}, abridged(job.module, format.digest(job.module).length))],
      ["Seed", code(String(job.seed))],
      ["Tenant", job.tenant !== "default" && job.tenant],
      ["Priority", job.priority],
      ["Memory", job.memory_mb && `${format.number(job.memory_mb)} MB`],
      ["Parallelism", job.parallelism && String(job.parallelism)],
      ["Timeout", job.timeout_secs && format.duration(job.timeout_secs * 1000)],
      ["Repeats", job.retry_of && h("a", { href: href(["jobs", job.retry_of]) }, `#${job.retry_of}`)],
      [paths.length > MAX_OUTPUTS ? "Last saved to" : "Saved to", saved],
      ["Variables", code(format.commandLine(Object.entries(job.env).map((pair) => pair.join("="))))],
      ["Secrets", code(job.secrets.join(" "))],
      ["Attached files", code(format.commandLine(Object.keys(job.files)))],
      ["Labels", labels(job)],
      ["Arguments", code(format.commandLine(job.args))],
    ]),
    job.earlier_attempts.length > 0 &&
      h("div", { class: "counters" }, h("h2", {}, "Earlier attempts"), facts(job.earlier_attempts.map(describeAttempt))),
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
 * @param {Job["earlier_attempts"][number]} earlier
 * @returns {[string, string]}
 */
function describeAttempt({ attempt, worker, replayed_actions: action, outcome }) {
  return [`Attempt ${attempt} on ${worker}`, `began at action ${action}, ${outcome === "lost" ? "lost" : "handed back"}`];
}

/**
 * @param {Job} job
 * @param {Output[]} outputs
 * @param {string} shown
 */
function tabs(job, outputs, shown) {
  const saved = outputs.length > 0 && format.count(outputs.length, "saved output");
  const rows = job.result_rows !== null && (job.result_rows > 0 || !saved) && format.count(job.result_rows, "row");
  /** @type {Record<string, string | false>} */
  const sizes = {
    result: [rows, saved].filter(Boolean).join(", "),
    time: job.profile && "with profile",
    log: job.log_bytes > 0 && format.bytes(job.log_bytes),
  };
  const links = Object.keys(TABS).map((name) =>
    h(
      "a",
      { href: href(["jobs", job.id, name]), "aria-current": name === shown && "page" },
      name,
      sizes[name] && h("small", {}, sizes[name]),
    ),
  );
  return h("nav", { class: "tabs", "aria-label": "Views of the job" }, links);
}
