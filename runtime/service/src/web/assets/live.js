// Keeps what is on the page current, and says so when it cannot.

import { ApiError } from "./api.js";

/** Fired on the window when the API asks for a token. */
export const UNAUTHORIZED = "wisk-unauthorized";

const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));

/**
 * Calls `refresh` until it answers false or `signal` aborts, carrying on through an outage.
 * A slow refresh is repeated less often, and a hidden tab's not at all.
 * @param {AbortSignal} signal
 * @param {number} interval The least pause, in milliseconds.
 * @param {() => Promise<boolean>} refresh
 */
export async function poll(signal, interval, refresh) {
  let failing = false;
  while (!signal.aborted) {
    const started = performance.now();
    try {
      const again = await refresh();
      if (failing) clearTrouble();
      failing = false;
      if (!again) return;
    } catch (error) {
      if (signal.aborted) return;
      failing = true;
      if (!(error instanceof ApiError && error.isPassing)) return showTrouble(error);
      showTrouble(`${error.message}; trying again`);
    }
    const pause = failing ? 2000 : Math.max(interval, 3 * (performance.now() - started));
    await new Promise((resolve) => setTimeout(resolve, pause));
    // Browsers draw no frames for a hidden tab.
    await new Promise(requestAnimationFrame);
  }
}

/** @param {unknown} error */
export function showTrouble(error) {
  if (error instanceof ApiError && error.status === 401) {
    dispatchEvent(new Event(UNAUTHORIZED));
    return;
  }
  trouble.textContent = messageOf(error);
  trouble.hidden = false;
}

export function clearTrouble() {
  trouble.hidden = true;
}

/**
 * Makes a form call `submit`, one at a time, and show beneath itself what that throws.
 * @param {HTMLFormElement} form
 * @param {() => Promise<void>} submit
 */
export function onSubmit(form, submit) {
  const problem = form.appendChild(document.createElement("p"));
  problem.className = "problem";
  problem.role = "alert";
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    problem.textContent = "";
    await submit().catch((error) => (problem.textContent = messageOf(error)));
    form.ariaBusy = null;
  };
  return form;
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
