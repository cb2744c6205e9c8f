// Keeps what is on the page current, and says so when it cannot.

import { messageOf, setBanner } from "./banner.js";
import { ApiError } from "./request.js";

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
      if (failing) setBanner("error", "");
      failing = false;
      if (!again) return;
    } catch (error) {
      if (signal.aborted) return;
      failing = true;
      if (!(error instanceof ApiError && error.isTransient)) return setBanner("error", messageOf(error));
      // A request that got no answer has already shown that in the banner.
      if (error.status !== 0) setBanner("error", `${error.message}; trying again`);
    }
    const pause = failing ? 2000 : Math.min(10_000, Math.max(interval, 3 * (performance.now() - started)));
    await new Promise((resolve) => setTimeout(resolve, pause));
    // Browsers draw no frames for a hidden tab.
    await new Promise(requestAnimationFrame);
  }
}
