// Uploads a module, or picks one, and submits a job.

import { get, post } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { onSubmit, poll } from "./live.js";
import { field } from "./widgets.js";

/** @import { Module } from "../wire.js" */

/** @type {[key: string, title: string, placeholder: string, min: number | null][]} */
const NUMBERS = [
  ["priority", "Priority", "0", null],
  ["timeout_secs", "Timeout in seconds", "default", 1],
  ["memory_mb", "Sandbox memory in MB", "default", 1],
  ["max_attempts", "Attempts", "3", 1],
  ["seed", "Seed", "random", 0],
];

/** @param {AbortSignal} signal */
export function submitPage(signal) {
  const file = h("input", { type: "file", accept: ".wasm,application/wasm" });
  const uploaded = h("select", {}, h("option", { value: "" }, "None"));
  const args = h("textarea", { rows: 3, spellcheck: "false", class: "mono" });
  const name = h("input", { placeholder: "the module's" });
  const labels = h("textarea", { rows: 2, spellcheck: "false", class: "mono" });
  const parallelism = h("input", { placeholder: "default", pattern: "auto|[1-9][0-9]*" });
  const numbers = NUMBERS.map(([key, title, placeholder, min]) => {
    return { key, title, input: h("input", { type: "number", placeholder, min, max: Number.MAX_SAFE_INTEGER }) };
  });
  file.onchange = () => (uploaded.value = "");
  uploaded.onchange = () => (file.value = "");

  poll(signal, 0, async () => {
    /** @type {{modules: Module[]}} */
    const { modules } = await get("modules", signal);
    render(uploaded, h("option", { value: "" }, "None"), modules.flatMap(moduleOptions));
    return false;
  });

  const form = h(
    "form",
    { class: "panel form" },
    h("h1", {}, "Submit a job"),
    h(
      "div",
      { class: "pair" },
      field("Module to upload", file, "cargo build --release --target wasm32-wasip1"),
      field("Or one uploaded before", uploaded),
    ),
    field("Arguments", args, "One a line. Paths are relative to the data root."),
    field("Name", name),
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      h("div", { class: "pair" }, numbers.map(({ title, input }) => field(title, input))),
      field("Parallelism", parallelism, "The default number of partitions, or auto for the cluster's slots."),
      field("Labels", labels, "One key=value a line."),
    ),
    h("button", { class: "primary" }, "Submit"),
  );
  return onSubmit(form, async () => {
    const wasm = file.files?.[0];
    if (!wasm && !uploaded.value) throw new Error("choose a .wasm file, or a module uploaded before");
    const given = numbers.filter(({ input }) => input.value);
    const job = await post("jobs", {
      name: name.value || wasm?.name.replace(/\.wasm$/, ""),
      args: lines(args),
      labels: Object.fromEntries(lines(labels).map(label)),
      parallelism: Number(parallelism.value) || parallelism.value || null,
      ...Object.fromEntries(given.map(({ key, input }) => [key, input.valueAsNumber])),
      module: wasm ? (await post("modules", wasm)).digest : uploaded.value,
    });
    location.hash = `#/jobs/${job.id}`;
  });
}

/** @param {Module} module */
function moduleOptions({ digest, names, bytes, uploaded_at }) {
  const about = `(${format.bytes(bytes)}, ${format.moment(uploaded_at)})`;
  if (names.length === 0) return [h("option", { value: digest }, `${format.digest(digest)} ${about}`)];
  return names.map((name) => h("option", { value: name }, `${name} ${about}`));
}

/** @param {HTMLTextAreaElement} area */
function lines(area) {
  return area.value.split("\n").filter((line) => line !== "");
}

/** @param {string} line */
function label(line) {
  const equals = line.indexOf("=");
  if (equals < 1) throw new Error(`the label “${line}” is not of the form key=value`);
  return [line.slice(0, equals), line.slice(equals + 1)];
}
