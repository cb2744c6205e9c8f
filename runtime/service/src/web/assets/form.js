// Forms and buttons that make requests: each works once at a time, and shows its error where it is seen.

import { messageOf, setBanner } from "./banner.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { ApiError, FileChangedError } from "./request.js";

/** @import { Attributes } from "./dom.js" */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/** An error that belongs beside one control. */
export class FieldError extends Error {
  /**
   * @param {Control} control
   * @param {string} message
   */
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

/**
 * A control whose `name` is the API's gets the API's refusals of it. Its `title` says what it takes.
 * @param {string} title
 * @param {Control} control
 * @param {string} [hint]
 */
export function field(title, control, hint) {
  return h("div", { class: "field" }, h("label", {}, h("span", {}, title), control), hint && h("small", {}, hint));
}

/**
 * @param {string} title
 * @param {HTMLInputElement} checkbox
 */
export function checkboxField(title, checkbox) {
  return h("label", { class: "check" }, checkbox, title);
}

/**
 * Makes a form check its controls and call `submit`.
 * @param {HTMLFormElement} form
 * @param {() => Promise<void>} submit
 */
export function onSubmit(form, submit) {
  const problem = h("p", { class: "problem", role: "alert", id: "form-problem" });
  const controls = () => /** @type {Control[]} */ ([...form.querySelectorAll("input, select, textarea")]);
  // The browser's own check says nothing of a control that is folded away.
  form.noValidate = true;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    problem.remove();
    for (const control of controls()) markInvalid(control, null);
    try {
      const invalid = controls().find((control) => !control.validity.valid);
      if (invalid) throw new FieldError(invalid, invalid.title || invalid.validationMessage);
      await submit();
    } catch (error) {
      showProblem(form, problem, locate(error, controls()));
    }
    form.ariaBusy = null;
  };
  return form;
}

/**
 * The control that an error is about, if any, and a message that names it by its label.
 * @param {unknown} error
 * @param {Control[]} controls
 */
function locate(error, controls) {
  const message = messageOf(error);
  const title = (/** @type {Control} */ control) => control.labels?.[0]?.firstChild?.textContent ?? control.name;
  if (error instanceof FieldError) return { control: error.control, message: `${title(error.control)}: ${message}` };
  const control = controls.find(({ name }) => name && message.includes(`\`${name}\``));
  return { control, message: control ? message.replace(`\`${control.name}\``, title(control)) : message };
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} problem
 * @param {{control?: Control, message: string}} located
 */
function showProblem(form, problem, { control, message }) {
  render(problem, message);
  (control?.closest(".field") ?? form).append(problem);
  if (control) {
    markInvalid(control, problem);
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  }
  problem.scrollIntoView({ block: "nearest" });
}

/**
 * @param {Control} control
 * @param {HTMLElement | null} problem Null if it is valid.
 */
function markInvalid(control, problem) {
  control.ariaInvalid = problem && "true";
  if (problem) control.setAttribute("aria-describedby", problem.id);
  else control.removeAttribute("aria-describedby");
}

/** Shows how far an upload or a download has come. */
export class TransferProgress {
  element = h("p", { class: "share muted", hidden: true });

  /**
   * @template Result
   * @param {string} title
   * @param {(onProgress: (bytes: number, total: number) => void) => Promise<Result>} transfer
   */
  async during(title, transfer) {
    render(this.element, h("progress", { "aria-label": title }), title);
    this.element.hidden = false;
    this.element.scrollIntoView({ block: "nearest" });
    try {
      return await transfer((bytes, total) => {
        const bar = h("progress", { "aria-label": title, value: bytes, max: total });
        render(this.element, bar, `${title}: ${format.bytes(bytes)} of ${format.bytes(total)}`);
      });
    } finally {
      this.element.hidden = true;
    }
  }
}

/**
 * For `catch`: puts the refusal of an uploaded file beside the control that chose it.
 * @param {HTMLInputElement} input
 * @returns {(error: unknown) => never}
 */
export function asFileFieldError(input) {
  return (error) => {
    // Otherwise choosing the same name again may count as no change.
    if (error instanceof FileChangedError) input.value = "";
    const isRefusal = error instanceof ApiError && !error.isTransient && error.status !== 401;
    throw isRefusal || error instanceof FileChangedError ? new FieldError(input, error.message) : error;
  };
}

/** @type {Set<string>} The texts of the busy buttons, since a refresh makes each button anew. */
const busyButtons = new Set();

/**
 * @param {string} text
 * @param {Attributes} attributes
 * @param {() => Promise<unknown>} act
 */
export function actionButton(text, attributes, act) {
  /** @param {MouseEvent} event */
  async function onclick(event) {
    // The second click of a double click may come after the first has led to another page.
    if (event.detail > 1 || busyButtons.has(text)) return;
    busyButtons.add(text);
    setBanner("error", "");
    await act().catch((error) => error?.status === 401 || setBanner("error", messageOf(error)));
    busyButtons.delete(text);
  }
  return h("button", { type: "button", ...attributes, onclick }, text);
}
