// Every request to the API: its token, its errors, and what it shows of the connection.
// Paths are relative, so a proxy may add a prefix. XMLHttpRequest, unlike fetch, reports an upload's progress.

import { setBanner } from "./banner.js";
import { setClock } from "./clock.js";
import { session, signOut } from "./session.js";

/** @import { Problem } from "../wire.js" */

/**
 * @typedef {object} Options
 * @property {string} [method]
 * @property {Blob | string} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {string} [token] One to try, in place of the session's.
 * @property {string | null} [tenant] Whom an operator acts as.
 * @property {boolean} [mayWait] The API holds this answer on purpose, so silence is no fault.
 * @property {(bytes: number, total: number) => void} [onProgress] Of the body if there is one, or else of the answer.
 */

// In milliseconds. The first three count from a request's last progress.
const WARN_AFTER = 5000;
const GIVE_UP_READING_AFTER = 20_000;
const GIVE_UP_WRITING_AFTER = 120_000;
const PROBE_EVERY = 2000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no worker answered.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** A file that the user chose is no longer what it was then. */
export class FileChangedError extends Error {
  /** @param {File} file */
  constructor(file) {
    super(`${file.name} has changed on disk since it was chosen; choose it again`);
  }
}

/** @type {Set<XMLHttpRequest>} */
const silentRequests = new Set();
let isUnreachable = false;
let probeTimer = 0;

/**
 * Answers with the body, or throws an `ApiError`.
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<Blob>}
 */
export async function request(path, options = {}) {
  const { token = session.token, body, signal } = options;
  await checkUnchanged(body);
  signal?.throwIfAborted();
  const xhr = await send(path, token, options);
  signal?.throwIfAborted();
  if (xhr.status === 0) await checkUnchanged(body);
  const isJson = xhr.getResponseHeader("Content-Type") === "application/json";
  // A proxy's own errors are HTML.
  setReachable(xhr.status !== 0 && (xhr.status < 500 || isJson));
  if (isUnreachable) throw new ApiError(0, "the request got no answer; try again");
  if (xhr.status < 300) return xhr.response;

  /** @type {Problem | undefined} */
  const problem = isJson ? JSON.parse(await xhr.response.text()).error : undefined;
  if (xhr.status === 401 && token === session.token) signOut("Your token is no longer accepted.");
  throw new ApiError(xhr.status, problem?.message ?? `a proxy refused the request with status ${xhr.status}`);
}

/**
 * Resolves when the request has ended in any way. Its status is 0 unless the answer is whole.
 * @param {string} path
 * @param {string | null} token
 * @param {Options} options
 * @returns {Promise<XMLHttpRequest>}
 */
function send(path, token, { method = "GET", body, headers, signal, tenant, mayWait, onProgress }) {
  const xhr = new XMLHttpRequest();
  xhr.open(method, `v1/${path}`);
  xhr.responseType = "blob";
  const all = { ...headers, Authorization: token && `Bearer ${token}`, "wisk-tenant": tenant && encodeURIComponent(tenant) };
  for (const [name, value] of Object.entries(all)) if (value) xhr.setRequestHeader(name, value);

  const abort = () => xhr.abort();
  /** @type {number[]} */
  let timers = [];
  function stopTimers() {
    timers.forEach(clearTimeout);
    silentRequests.delete(xhr);
    showConnection();
  }
  function warn() {
    if (!mayWait) silentRequests.add(xhr);
    showConnection();
  }
  function restartTimers() {
    stopTimers();
    const patience = method === "GET" ? GIVE_UP_READING_AFTER : GIVE_UP_WRITING_AFTER;
    timers = [window.setTimeout(warn, WARN_AFTER), window.setTimeout(abort, patience)];
  }
  xhr.addEventListener("progress", restartTimers);
  if (body) xhr.upload.addEventListener("progress", restartTimers);
  (body ? xhr.upload : xhr).onprogress = ({ loaded, total }) => onProgress?.(loaded, total);

  const sent = performance.now();
  return new Promise((resolve) => {
    xhr.onreadystatechange = () => {
      if (xhr.readyState === xhr.HEADERS_RECEIVED) setClock(xhr.getResponseHeader("Date"), sent);
    };
    xhr.onloadend = () => {
      stopTimers();
      signal?.removeEventListener("abort", abort);
      resolve(xhr);
    };
    signal?.addEventListener("abort", abort);
    restartTimers();
    xhr.send(body);
  });
}

/**
 * A browser refuses to read a file that has changed, and reports the upload as a network error.
 * @param {Options["body"]} body
 */
async function checkUnchanged(body) {
  if (!(body instanceof File)) return;
  try {
    await body.slice(0, 1).arrayBuffer();
  } catch {
    throw new FileChangedError(body);
  }
}

/** @param {boolean} isReachable */
function setReachable(isReachable) {
  isUnreachable = !isReachable;
  showConnection();
  clearTimeout(probeTimer);
  // The page that is shown may make no further request of its own.
  if (isUnreachable) probeTimer = window.setTimeout(() => request("identity").catch(() => {}), PROBE_EVERY);
}

function showConnection() {
  const silence = silentRequests.size > 0 && "a request is still waiting for its answer";
  const detail = isUnreachable ? "trying again" : silence;
  setBanner("connection", detail ? `the cluster cannot be reached; ${detail}` : "");
}
