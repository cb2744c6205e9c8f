// The form that uploads files to a folder of the data root.

import { h, render } from "./dom.js";
import { FieldError, TransferProgress, asFileFieldError, checkboxField, field, onSubmit } from "./form.js";
import * as format from "./format.js";
import { ApiError, request } from "./request.js";

/**
 * A path of the data root, as part of a URL.
 * @param {string} path
 */
export function encodePath(path) {
  const names = path.split("/").filter(Boolean);
  // The browser would resolve `.` and `..`, and ask for another route.
  if (names.some((name) => name === "." || name === "..")) throw new Error("a path cannot have . or .. in it");
  return names.map(encodeURIComponent).join("/");
}

/**
 * @param {string} folder
 * @param {string | null} tenant
 * @param {() => Promise<void>} refreshListing
 */
export function uploadForm(folder, tenant, refreshListing) {
  const picker = h("input", { type: "file", multiple: true, required: true, title: "choose one or more files" });
  const subfolder = h("input", { placeholder: "this folder" });
  const replace = h("input", { type: "checkbox" });
  const progress = new TransferProgress();
  const outcome = h("p", { class: "muted", role: "status" });

  /** @param {string} path Encoded. */
  async function exists(path) {
    try {
      return Boolean(await request(`previews/${path}`, { tenant }));
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return false;
      throw error;
    }
  }

  /** @param {File} file */
  async function upload(file) {
    const path = encodePath(`${folder}/${subfolder.value}/${file.name}`);
    await progress.during(`Uploading ${file.name}`, async (onProgress) => {
      if (!replace.checked && (await exists(path))) {
        throw new FieldError(picker, `${file.name} exists already; tick “Replace files” to overwrite it`);
      }
      await request(`files/${path}`, { method: "PUT", body: file, tenant, onProgress });
    });
  }

  const form = h(
    "form",
    { class: "panel inline", "aria-label": "Upload" },
    field("Files to upload", picker),
    field("Subfolder", subfolder),
    checkboxField("Replace files", replace),
    h("button", { class: "primary" }, "Upload"),
    progress.element,
    outcome,
  );
  return onSubmit(form, async () => {
    const files = [...(picker.files ?? [])];
    render(outcome);
    try {
      for (const [done, file] of files.entries()) {
        await upload(file).catch(asFileFieldError(picker));
        render(outcome, `Uploaded ${done + 1} of ${format.count(files.length, "file")}.`);
      }
      picker.value = "";
    } finally {
      if (form.isConnected && outcome.textContent) await refreshListing();
    }
  });
}
