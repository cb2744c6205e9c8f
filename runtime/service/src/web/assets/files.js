// The data root: a folder's listing with a form to upload to it, or a file's preview.

import { go, href, hrefWith, watchQuery } from "./address.js";
import { call, download, getText } from "./api.js";
import { h, render } from "./dom.js";
import { TransferProgress, actionButton, field, onSubmit } from "./form.js";
import * as format from "./format.js";
import { elementsAt } from "./json-text.js";
import { poll } from "./live.js";
import { rowsTable } from "./rows.js";
import { session } from "./session.js";
import { encodePath, uploadForm } from "./upload.js";
import { empty, panel, table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @import { FileEntry, Preview } from "../wire.js" */
/** @typedef {{signal: AbortSignal, tenant: string | null}} Scope */

const MAX_ENTRIES = 500;
/** A download is held by the browser until it is whole. */
const MAX_DOWNLOAD_BYTES = 2 ** 31;

/**
 * @param {string} path
 * @param {string | null} tenant Whose it is, which matters only to an operator.
 */
export function filesHref(path, tenant) {
  const names = path.split("/").filter((name) => name && name !== ".");
  return href(["files", ...names], { tenant: session.identity?.operator && tenant });
}

/**
 * @param {string[]} names The path's.
 * @param {AbortSignal} pageSignal
 */
export function filesPage(names, pageSignal) {
  const path = names.join("/");
  const page = h("div");
  watchQuery(pageSignal, (query, signal) => {
    const scope = { signal, tenant: session.identity?.operator ? query.get("tenant") : null };
    const content = h("div");
    page.replaceChildren(heading(names, scope.tenant), content);
    poll(signal, 0, async () => {
      const json = path && (await getText(`previews/${encodePath(path)}`, scope));
      const isFile = json && JSON.parse(json).file.kind === "file";
      content.replaceChildren(isFile ? fileView(json, scope) : await folderView(path, scope));
      return false;
    });
  });
  return page;
}

/**
 * @param {string[]} names
 * @param {string | null} tenant
 */
function heading(names, tenant) {
  const steps = ["Files", ...names].map((name, depth) => {
    if (depth === names.length) return [name];
    return [h("a", { href: filesHref(names.slice(0, depth).join("/"), tenant) }, name), " / "];
  });
  return h("div", { class: "heading" }, h("h1", {}, steps.flat()), session.identity?.operator && tenantForm(tenant));
}

/** @param {string | null} tenant */
function tenantForm(tenant) {
  const input = h("input", { value: tenant, placeholder: "default" });
  const form = h("form", { class: "inline last" }, field("Tenant", input), h("button", {}, "Show"));
  return onSubmit(form, async () => go(hrefWith({ tenant: input.value.trim() })));
}

/**
 * @param {string} path
 * @param {Scope} scope
 */
async function folderView(path, scope) {
  /** @type {FileEntry[]} */
  let entries = [];
  const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name" });
  const list = h("section", { class: "panel" });
  /** @type {Column<FileEntry>[]} */
  const columns = [
    {
      title: "Name",
      kind: "wrap",
      cell: ({ name, path, kind }) => h("a", { href: filesHref(path, scope.tenant) }, name, kind === "folder" && "/"),
    },
    { title: "Size", kind: "number", cell: ({ kind, size }) => kind === "file" && format.bytes(size) },
    { title: "Modified", kind: "number", cell: ({ modified }) => modified && format.moment(modified) },
  ];

  function draw() {
    const matching = entries.filter(({ name }) => name.toLowerCase().includes(filter.value.toLowerCase()));
    const shown = matching.slice(0, MAX_ENTRIES);
    const none = empty(entries.length ? "No name matches." : "This folder is empty.");
    const rest = `The first ${MAX_ENTRIES} of ${format.number(matching.length)}. Filter by name to find the others.`;
    render(
      list,
      shown.length ? table("Files", columns, shown, ({ name }) => ({ "data-key": name })) : none,
      shown.length < matching.length && h("footer", { class: "muted" }, rest),
    );
  }

  async function refresh() {
    entries = (await call(path ? `files/${encodePath(path)}` : "files", scope)).files;
    draw();
  }

  filter.oninput = draw;
  await refresh();
  return h("div", {}, uploadForm(path, scope.tenant, refresh), h("div", { class: "filters" }, filter), list);
}

/**
 * @param {string} json A preview's.
 * @param {Scope} scope
 */
function fileView(json, { tenant }) {
  /** @type {Preview} */
  const { file } = JSON.parse(json);
  const progress = new TransferProgress();
  const save = () =>
    progress.during(`Downloading ${file.name}`, (onProgress) =>
      download(`files/${encodePath(file.path)}`, file.name, { tenant, onProgress }),
    );
  const advice = `A file above ${format.bytes(MAX_DOWNLOAD_BYTES)} is too large for the page; use wisk files get.`;
  const control = file.size > MAX_DOWNLOAD_BYTES ? advice : actionButton("Download", { class: "primary" }, save);
  const about = [format.bytes(file.size), file.modified && `modified ${format.moment(file.modified)}`];
  return h(
    "div",
    {},
    h("div", { class: "heading" }, control, h("span", { class: "muted" }, about.filter(Boolean).join(" · ")), progress.element),
    previewPanel(json),
  );
}

/** @param {string} json A preview's. */
function previewPanel(json) {
  /** @type {Preview} */
  const { records, truncated, error } = JSON.parse(json);
  if (error) return panel("Preview", "", empty(`There is no preview: ${error.message}`));
  if (records.length === 0) {
    return panel("Preview", "", empty(truncated ? "The first record is damaged, or above 1 MiB." : "The file has no records."));
  }
  const isText = typeof records[0] === "string";
  const about = `${truncated ? "the first " : ""}${format.count(records.length, isText ? "line" : "row")}`;
  const lines = isText && h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Preview" }, records.join("\n"));
  return panel("Preview", about, lines || rowsTable("Preview", elementsAt(json, "records")));
}
