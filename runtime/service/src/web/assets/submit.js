// Uploads a module, or picks one, and submits a job or schedules it.

import { go, href } from "./address.js";
import { call, createJob, get } from "./api.js";
import { h, render } from "./dom.js";
import { FieldError, TransferProgress, asFileFieldError, checkboxField, field, onSubmit } from "./form.js";
import * as format from "./format.js";
import { poll } from "./live.js";
import { scheduleFields } from "./schedule-fields.js";

/** @import { Module } from "../wire.js" */

/** @type {[name: string, title: string, placeholder: string, min: number, max: number][]} */
const NUMBER_FIELDS = [
  ["priority", "Priority", "0", -(2 ** 31), 2 ** 31 - 1],
  ["timeout_secs", "Timeout in seconds", "default", 1, 2 ** 32 - 1],
  ["memory_mb", "Sandbox memory in MB", "default", 1, 2 ** 32 - 1],
  ["max_attempts", "Attempts", "3", 1, 100],
  ["seed", "Seed", "random", 0, Number.MAX_SAFE_INTEGER],
];

/** @type {ReturnType<typeof submitForm> | null} It outlasts a visit to another page, and a new sign-in. */
let draft = null;

export function discardDraft() {
  draft = null;
}

/** @param {AbortSignal} signal */
export function submitPage(signal) {
  const { form, listModules } = (draft ??= submitForm());
  poll(signal, 0, async () => {
    listModules((await get("modules", signal)).modules);
    return false;
  });
  return form;
}

function submitForm() {
  const file = h("input", { type: "file", accept: ".wasm,application/wasm" });
  const uploaded = h("select", {}, h("option", { value: "" }, "None"));
  const args = h("textarea", { name: "args", rows: 3, spellcheck: "false", class: "mono" });
  const name = h("input", { name: "name", placeholder: "the module's" });
  const labels = h("textarea", { name: "labels", rows: 2, spellcheck: "false", class: "mono" });
  const env = h("textarea", { name: "env", rows: 2, spellcheck: "false", class: "mono" });
  const secrets = h("textarea", { name: "secrets", rows: 2, spellcheck: "false", class: "mono" });
  const startAt = h("input", { type: "datetime-local", name: "start_at" });
  const schedule = scheduleFields();
  const profile = h("input", { type: "checkbox" });
  const parallelism = h("input", {
    name: "parallelism",
    placeholder: "default",
    pattern: "auto|[1-9][0-9]{0,8}",
    title: "enter auto, or a whole number from 1 to 999,999,999",
  });
  const numbers = NUMBER_FIELDS.map(([name, label, placeholder, min, max]) => {
    const title = `enter a whole number from ${format.number(min)} to ${format.number(max)}`;
    return { label, input: h("input", { type: "number", name, placeholder, min, max, title }) };
  });
  const progress = new TransferProgress();
  file.onchange = () => (uploaded.value = "");
  uploaded.onchange = () => (file.value = "");

  /** @param {File} wasm */
  async function upload(wasm) {
    const path = `modules?${new URLSearchParams({ file_name: wasm.name })}`;
    const options = { method: "POST", headers: { "Content-Type": "application/wasm" }, body: wasm };
    const uploading = progress.during(`Uploading ${wasm.name}`, (onProgress) => call(path, { ...options, onProgress }));
    return (await uploading.catch(asFileFieldError(file))).digest;
  }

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
    checkboxField("Profile the tasks", profile),
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      h("div", { class: "pair" }, numbers.map(({ label, input }) => field(label, input))),
      field("Parallelism", parallelism, "The default number of partitions, or auto for the cluster's slots."),
      field("Environment variables", env, "One KEY=VALUE a line."),
      field("Secrets", secrets, "One name a line, as stored with wisk secrets put."),
      field("Labels", labels, "One key=value a line."),
      field("Start at", startAt, "On this computer's clock."),
    ),
    schedule.element,
    h("button", { class: "primary" }, "Submit"),
    progress.element,
  );
  onSubmit(form, async () => {
    const wasm = file.files?.[0];
    if (!wasm && !uploaded.value) throw new FieldError(file, "choose a .wasm file, or a module uploaded before");
    const fileName = wasm?.name ?? uploaded.selectedOptions[0]?.dataset.fileName;
    const given = numbers.filter(({ input }) => input.value);
    const isScheduled = schedule.isFilledIn();
    const job = {
      name: name.value || (isScheduled ? undefined : fileName?.replace(/\.wasm$/, "")),
      args: lines(args),
      labels: pairs(labels),
      env: pairs(env),
      secrets: lines(secrets),
      start_at: startAt.value ? new Date(startAt.value).toISOString() : undefined,
      profile: profile.checked,
      parallelism: Number(parallelism.value) || parallelism.value || null,
      ...Object.fromEntries(given.map(({ input }) => [input.name, input.valueAsNumber])),
      module: wasm ? await upload(wasm) : uploaded.value,
    };
    const path = isScheduled ? ["schedules", await schedule.put(job)] : ["jobs", (await createJob("jobs", job)).id];
    discardDraft();
    if (form.isConnected) go(href(path));
  });
  /** @param {Module[]} modules */
  const listModules = (modules) => render(uploaded, h("option", { value: "" }, "None"), modules.flatMap(moduleOptions));
  return { form, listModules };
}

/** @param {Module} module */
function moduleOptions({ digest, names, file_name: fileName, bytes, uploaded_at }) {
  const about = `(${format.digest(digest)}, ${format.bytes(bytes)}, ${format.moment(uploaded_at)})`;
  if (names.length > 0) return names.map((name) => h("option", { value: name, "data-key": name }, `${name} ${about}`));
  const attributes = { value: digest, "data-key": digest, "data-file-name": fileName };
  return [h("option", attributes, `${fileName ?? "No name"} ${about}`)];
}

/** @param {HTMLTextAreaElement} area */
function lines(area) {
  return area.value.split("\n").filter((line) => line !== "");
}

/**
 * The lines of the form key=value, as an object.
 * @param {HTMLTextAreaElement} area
 */
function pairs(area) {
  const entries = lines(area).map((line) => {
    const equals = line.indexOf("=");
    if (equals < 1) throw new FieldError(area, `“${line}” is not of the form key=value`);
    return [line.slice(0, equals), line.slice(equals + 1)];
  });
  return Object.fromEntries(entries);
}
