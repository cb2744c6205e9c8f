// The list of jobs, filtered and live.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { bar, empty, jobBadge, labels, table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @import { Job } from "../wire.js" */

const PAGE = "50";
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

/** @type {Column<Job>[]} */
const COLUMNS = [
  { title: "Id", kind: "number", cell: (job) => job.id },
  {
    title: "Job",
    kind: "wide",
    cell: (job) => [
      h("a", { class: "name", href: `#/jobs/${job.id}` }, job.name || format.digest(job.module)),
      ...labels(job),
      h("span", { class: "muted mono" }, format.commandLine(job.args)),
    ],
  },
  { title: "State", cell: jobBadge },
  { title: "Progress", kind: "wide", cell: progress },
  { title: "Submitted", kind: "number", cell: (job) => format.moment(job.created_at) },
  { title: "Ran for", kind: "number", cell: format.runningTime },
];

/**
 * @param {URLSearchParams} query The API's filters, by their own names.
 * @param {AbortSignal} signal
 */
export function jobsPage(query, signal) {
  const states = h("div", { class: "segments", role: "group", "aria-label": "State" });
  const list = h("section", { class: "panel" });
  let refiltered = new AbortController();

  /** @param {Record<string, string>} changes */
  function filter(changes) {
    for (const [name, value] of Object.entries(changes)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.replaceState(null, "", query.size ? `#/jobs?${query}` : "#/jobs");
    render(states, ["", ...STATES].map(stateButton));
    refiltered.abort();
    refiltered = new AbortController();
    watch(list, query, AbortSignal.any([signal, refiltered.signal]));
  }

  /** @param {string} state */
  function stateButton(state) {
    const pressed = String(state === (query.get("state") ?? ""));
    const onclick = () => filter({ state, before: "" });
    return h("button", { type: "button", "aria-pressed": pressed, onclick }, state || "all");
  }

  /**
   * @param {string} name
   * @param {string} placeholder
   */
  function search(name, placeholder) {
    const input = h("input", { type: "search", placeholder, "aria-label": placeholder, value: query.get(name) });
    input.oninput = () => filter({ [name]: input.value, before: "" });
    return input;
  }

  filter({});
  return h(
    "div",
    {},
    h(
      "div",
      { class: "heading" },
      h("h1", {}, "Jobs"),
      h("a", { class: "button primary last", href: "#/submit" }, "Submit a job"),
    ),
    h("div", { class: "filters" }, states, search("name", "Filter by name"), search("label", "Filter by label")),
    list,
  );
}

/**
 * @param {HTMLElement} list
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
function watch(list, query, signal) {
  const filters = Object.fromEntries([...query].filter(([name]) => name !== "before"));
  /** @param {Record<string, string>} position */
  const page = (position) => `#/jobs?${new URLSearchParams({ ...filters, ...position })}`;
  poll(signal, 1000, async () => {
    /** @type {{jobs: Job[], next: number | null}} */
    const { jobs, next } = await get(`jobs?${new URLSearchParams([...query, ["limit", PAGE]])}`, signal);
    const none = query.size
      ? empty("No job matches.")
      : empty("No job yet. Submit one here, or run ", h("code", {}, "wisk submit ."), " in a job's crate.");
    const pages = [
      query.has("before") && h("a", { href: page({}) }, "← Newest"),
      next !== null && h("a", { class: "last", href: page({ before: String(next) }) }, "Older →"),
    ];
    render(
      list,
      jobs.length ? table("Jobs", COLUMNS, jobs, (job) => ({ "data-key": job.id })) : none,
      pages.some(Boolean) && h("footer", {}, pages),
    );
    return true;
  });
}

/** @param {Job} job */
function progress({ state, error, waiting, progress: { tasks_done: done, tasks_total: total } }) {
  if (state === "failed" && error) {
    const [headline] = error.message.split("\n", 1);
    return h("span", { class: "problem", title: headline }, h("b", {}, `${error.code}: `), headline);
  }
  if (state === "queued") return h("span", { class: "muted" }, waiting);
  if (total === 0) return "";
  return h("span", { class: "share" }, bar(done, total, state), `${format.number(done)} / ${format.count(total, "task")}`);
}
