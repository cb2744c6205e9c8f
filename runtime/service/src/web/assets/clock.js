// The cluster's time, since the browser's clock may be far from it.

/** What to add to `performance.now()`. The browser's clock serves until the first answer. */
let offset = Date.now() - performance.now();
let isKnown = false;

/** In milliseconds since 1970. */
export function now() {
  return performance.now() + offset;
}

/**
 * Corrects the clock by an answer's `Date` header. That has whole seconds, so it only gives bounds,
 * and the highest lower bound so far is kept.
 * @param {string | null} header
 * @param {number} sent When the request was, by `performance.now()`.
 */
export function setClock(header, sent) {
  const date = Date.parse(header ?? "");
  if (Number.isNaN(date)) return;
  const [least, most] = [date - performance.now(), date + 1000 - sent];
  if (!isKnown || offset < least || offset > most) offset = least;
  isKnown = true;
}
