// The page's address, after the `#`. Its path names a page, and its query what is chosen there, so
// that every view can be shared and Back returns to it.

/** @typedef {Record<string, string | number | false | null | undefined>} Query Empty values are left out. */

const QUERY_CHANGED = "wisk-query-changed";

export function currentAddress() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query.join("?")) };
}

/**
 * @param {(string | number)[]} path
 * @param {Query} [query]
 */
export function href(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return `#/${path.map(encodeURIComponent).join("/")}${search.size ? `?${search}` : ""}`;
}

/**
 * The present address with these changes to its query.
 * @param {Query} changes
 */
export function hrefWith(changes) {
  const { path, query } = currentAddress();
  return href(path, { ...Object.fromEntries(query), ...changes });
}

/**
 * @param {string} address
 * @param {{replace?: boolean}} [options] With `replace`, Back skips the present address.
 */
export function go(address, { replace = false } = {}) {
  if (replace) location.replace(address);
  else location.assign(address);
}

/**
 * Calls `show` now and whenever the path changes, until `signal` aborts.
 * @param {AbortSignal} signal
 * @param {(path: string[]) => void} show
 */
export function watchPath(signal, show) {
  let shown = "";
  const update = () => {
    const { path } = currentAddress();
    if (href(path) === shown) return dispatchEvent(new Event(QUERY_CHANGED));
    shown = href(path);
    return show(path);
  };
  addEventListener("hashchange", update, { signal });
  update();
}

/**
 * Calls `show` now and whenever the query alone changes, until `signal` aborts.
 * @param {AbortSignal} signal
 * @param {(query: URLSearchParams, signal: AbortSignal) => void} show Its signal aborts at the next change.
 */
export function watchQuery(signal, show) {
  let changed = new AbortController();
  const update = () => {
    changed.abort();
    changed = new AbortController();
    show(currentAddress().query, AbortSignal.any([signal, changed.signal]));
  };
  addEventListener(QUERY_CHANGED, update, { signal });
  update();
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    // Typed by hand, with a bare `%`.
    return segment;
  }
}
