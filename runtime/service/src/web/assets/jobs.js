// The list of jobs, filtered and live.

import { go, href, hrefWith, watchQuery } from "./address.js";
import { get } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { session } from "./session.js";
import { bar, empty, jobBadge, labels, table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @import { Job } from "../wire.js" */

const PAGE_SIZE = "50";
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

/** @type {Column<Job>[]} */
const COLUMNS = [
  { title: "Id", kind: "number", cell: (job) => job.id },
  {
    title: "Job",
    kind: "wide",
    cell: (job) => [
      h("a", { class: "name", href: href(["jobs", job.id]) }, job.name || format.digest(job.module)),
      ...labels(job),
      h("span", { class: "muted mono", title: format.commandLine(job.args) }, format.commandLine(job.args)),
    ],
  },
  { title: "State", cell: jobBadge },
  { title: "Progress", kind: "wide", cell: progress },
  { title: "Submitted", kind: "number", cell: (job) => format.moment(job.created_at) },
  { title: "Ran for", kind: "number", cell: format.runningTime },
];

/** @type {Column<Job>} */
const TENANT_COLUMN = { title: "Tenant", cell: (job) => job.tenant };

/**
 * The address's query holds the API's filters, by their own names.
 * @param {AbortSignal} pageSignal
 */
export function jobsPage(pageSignal) {
  const states = h("div", { class: "segments", role: "group", "aria-label": "State" });
  const searches = [search("name", "Filter by name", "Part of a name"), search("label", "Filter by label", "Whole label: key or key=value")];
  const list = h("section", { class: "panel" });
  watchQuery(pageSignal, (query, signal) => {
    render(states, ["", ...STATES].map((state) => stateButton(state, query)));
    for (const input of searches) input.value = query.get(input.name) ?? "";
    scrollTo(0, 0);
    watch(list, query, signal);
  });
  return h(
    "div",
    {},
    h(
      "div",
      { class: "heading" },
      h("h1", {}, "Jobs"),
      h("a", { class: "button primary last", href: href(["submit"]) }, "Submit a job"),
    ),
    h("div", { class: "filters" }, states, searches),
    list,
  );
}

/**
 * @param {string} state
 * @param {URLSearchParams} query
 */
function stateButton(state, query) {
  const pressed = String(state === (query.get("state") ?? ""));
  const onclick = () => go(hrefWith({ state, before: null }));
  return h("button", { type: "button", "aria-pressed": pressed, onclick }, state || "all");
}

/**
 * @param {string} name
 * @param {string} label
 * @param {string} placeholder
 */
function search(name, label, placeholder) {
  const input = h("input", { type: "search", name, placeholder, "aria-label": label, size: 26 });
  input.oninput = () => go(hrefWith({ [name]: input.value, before: null }), { replace: true });
  return input;
}

/**
 * @param {HTMLElement} list
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
function watch(list, query, signal) {
  const columns = session.identity?.operator ? COLUMNS.toSpliced(2, 0, TENANT_COLUMN) : COLUMNS;
  poll(signal, 1000, async () => {
    /** @type {{jobs: Job[], next: number | null}} */
    const { jobs, next } = await get(`jobs?${new URLSearchParams([...query, ["limit", PAGE_SIZE]])}`, signal);
    const none = query.size
      ? empty("No job matches.", query.has("label") && " A label matches only whole, as key or key=value.")
      : empty("No job yet. Submit one here, or run ", h("code", {}, "wisk submit ."), " in a job's crate.");
    const pages = [
      query.has("before") && h("a", { href: hrefWith({ before: null }) }, "← Newest"),
      next !== null && h("a", { class: "last", href: hrefWith({ before: next }) }, "Older →"),
    ];
    render(
      list,
      jobs.length ? table("Jobs", columns, jobs, (job) => ({ "data-key": job.id })) : none,
      pages.some(Boolean) && h("footer", {}, pages),
    );
    return true;
  });
}

/** @param {Job} job */
export function progress({ state, error, waiting, progress: { tasks_done: done, tasks_total: total } }) {
  if (state === "failed" && error) {
    const [headline] = error.message.split("\n", 1);
    return h("span", { class: "problem", title: headline }, h("b", {}, `${error.code}: `), headline);
  }
  if (state === "queued") return h("span", { class: "muted" }, waiting);
  if (total === 0) return "";
  return h("span", { class: "share" }, bar(done, total, state), `${format.number(done)} / ${format.count(total, "task")}`);
}
