// The list of schedules, and one schedule with its latest jobs.

import { go, href } from "./address.js";
import { call, get, getText, postOnce } from "./api.js";
import { h, render } from "./dom.js";
import { actionButton, checkboxField, field, onSubmit } from "./form.js";
import * as format from "./format.js";
import { progress } from "./jobs.js";
import { poll } from "./live.js";
import { CATCH_UPS, OVERLAPS } from "./schedule-fields.js";
import { abridged, badge, empty, facts, jobBadge, panel, table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @import { Job, Schedule } from "../wire.js" */

const LATEST_JOBS = "20";

/** @type {Column<Schedule>[]} */
const SCHEDULE_COLUMNS = [
  { title: "Schedule", cell: ({ name }) => h("a", { class: "name", href: href(["schedules", name]) }, name) },
  { title: "Cron", kind: "mono", cell: (schedule) => schedule.cron },
  { title: "Time zone", cell: (schedule) => schedule.time_zone },
  { title: "Next tick", cell: nextTick },
  { title: "Last job", cell: ({ last_job: job }) => job && h("a", { href: href(["jobs", job.id]) }, badge(job.state)) },
  { title: "Error", kind: "wide", cell: ({ error }) => error && h("span", { class: "problem", title: error }, error) },
];

/** @type {Column<Job>[]} */
const JOB_COLUMNS = [
  { title: "Job", cell: (job) => h("a", { href: href(["jobs", job.id]) }, `#${job.id}`) },
  { title: "Tick", cell: (job) => job.scheduled_for && format.moment(job.scheduled_for) },
  { title: "Arguments", kind: "wide mono", cell: (job) => format.commandLine(job.args) },
  { title: "State", cell: (job) => (job.error?.code === "skipped" ? badge("skipped") : jobBadge(job)) },
  { title: "Progress", kind: "wide", cell: progress },
  { title: "Ran for", kind: "number", cell: format.runningTime },
];

/** @param {Schedule} schedule */
function nextTick({ paused, next_tick_at: next }) {
  return paused ? badge("paused") : next && format.moment(next);
}

/** @param {AbortSignal} signal */
export function schedulesPage(signal) {
  const list = h("section", { class: "panel" });
  poll(signal, 1000, async () => {
    /** @type {{schedules: Schedule[]}} */
    const { schedules } = await get("schedules", signal);
    const none = empty("No schedule yet. Submit a job with “Repeat on a schedule”, or run ", h("code", {}, "wisk schedules put"), ".");
    render(list, schedules.length ? table("Schedules", SCHEDULE_COLUMNS, schedules, ({ name }) => ({ "data-key": name })) : none);
    return true;
  });
  const add = h("a", { class: "button primary last", href: href(["submit"]) }, "Schedule a job");
  return h("div", {}, h("div", { class: "heading" }, h("h1", {}, "Schedules"), add), list);
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function schedulePage(name, signal) {
  const path = `schedules/${encodeURIComponent(name)}`;
  const [summary, latest, backfill] = [h("div"), h("div"), backfillForm(path)];
  let isConfirming = false;
  /** @param {Schedule} schedule */
  function show(schedule) {
    const toggle = async () => show(await call(`${path}/${schedule.paused ? "resume" : "pause"}`, { method: "POST" }));
    const confirm = async () => {
      isConfirming = true;
      show(schedule);
    };
    const remove = async () => {
      await getText(path, { method: "DELETE" });
      go(href(["schedules"]));
    };
    const buttons = h(
      "span",
      { class: "buttons last" },
      actionButton(schedule.paused ? "Resume" : "Pause", {}, toggle),
      isConfirming ? actionButton("Really delete", { class: "danger" }, remove) : actionButton("Delete", { class: "danger" }, confirm),
    );
    const error = schedule.error && h("section", { class: "failure", "aria-label": "Error" }, h("p", {}, schedule.error));
    render(summary, h("div", { class: "heading" }, h("h1", {}, name), buttons), overview(schedule), error);
  }
  backfill.hidden = true;
  poll(signal, 1000, async () => {
    /** @type {Schedule} */
    const schedule = await get(path, signal);
    show(schedule);
    backfill.hidden = false;
    const query = new URLSearchParams({ schedule: name, limit: LATEST_JOBS });
    /** @type {{jobs: Job[]}} */
    const { jobs } = await call(`jobs?${query}`, { signal, tenant: schedule.tenant });
    const all = h("a", { href: href(["jobs"], { schedule: name }) }, "All of them");
    const list = table("Latest jobs", JOB_COLUMNS, jobs, (job) => ({ "data-key": job.id }));
    render(latest, panel("Latest jobs", jobs.length > 0 && all, jobs.length ? list : empty("No tick has a job yet.")));
    return true;
  });
  return h("div", {}, summary, latest, backfill);
}

/** @param {Schedule} schedule */
function overview(schedule) {
  const code = (/** @type {string | undefined} */ text) => text && h("code", {}, text);
  const { module, args, secrets } = schedule.job;
  return h(
    "section",
    { class: "panel overview", "aria-label": "Overview" },
    facts([
      ["Cron", code(schedule.cron)],
      ["Time zone", schedule.time_zone],
      ["Next tick", nextTick(schedule)],
      ["If an earlier job has not ended", OVERLAPS[schedule.overlap]],
      ["After downtime", CATCH_UPS[schedule.catch_up]],
      ["Module", h("code", {}, module.length === 64 ? abridged(module, format.digest(module).length) : module)],
      ["Secrets", code(secrets?.join(" "))],
      ["Arguments", code(format.commandLine(args))],
    ]),
  );
}

/** @param {string} path The schedule's. */
function backfillForm(path) {
  const day = (/** @type {string} */ name) => h("input", { type: "date", name, required: true, title: "choose a day" });
  const [from, to, rerun] = [day("from"), day("to"), h("input", { type: "checkbox" })];
  const outcome = h("p", { role: "status", class: "muted" });
  const form = h(
    "form",
    { class: "panel form" },
    h("h2", {}, "Backfill"),
    h("div", { class: "pair" }, field("First day", from), field("Last day", to)),
    checkboxField("Also run the ticks that have a job already", rerun),
    h("button", { class: "primary" }, "Backfill"),
    outcome,
  );
  return onSubmit(form, async () => {
    render(outcome);
    /** @type {{ticks: {is_new: boolean}[]}} */
    const { ticks } = await postOnce(`${path}/backfill`, { from: from.value, to: to.value, rerun: rerun.checked });
    render(outcome, `Submitted ${format.count(ticks.filter((tick) => tick.is_new).length, "job")} for ${format.count(ticks.length, "past tick")}.`);
  });
}
