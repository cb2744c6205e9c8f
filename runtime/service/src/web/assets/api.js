// The kinds of call that the page makes to the API.

import { h } from "./dom.js";
import { request } from "./request.js";

/** @import { Options } from "./request.js" */
/** @import { Job } from "../wire.js" */

/** Time for the browser to start saving a download, after which the page lets go of its bytes. */
const DOWNLOAD_START_MILLIS = 60_000;

/** @type {Map<string, string>} The idempotency key of each submission that has not yet succeeded. */
const openSubmissions = new Map();

/**
 * @param {string} path
 * @param {Options} [options]
 */
export async function getText(path, options) {
  return (await request(path, options)).text();
}

/**
 * Makes a request, and parses its JSON. An integer too large for a double becomes a string, and
 * keeps its digits.
 * @param {string} path
 * @param {Options} [options]
 */
export async function call(path, options) {
  const text = await getText(path, options);
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
  // Reviving is several times slower, and seldom needed.
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 */
export function get(path, signal) {
  return call(path, { signal });
}

/**
 * Makes a job. Until that has succeeded, repeating the same call gives the same job, so that it is
 * safe when an answer was lost.
 * @param {string} path
 * @param {object} [job]
 * @returns {Promise<Job>}
 */
export function createJob(path, job) {
  return postOnce(path, job);
}

/**
 * The same for any request that takes an idempotency key.
 * @param {string} path
 * @param {object} [content]
 */
export async function postOnce(path, content) {
  const body = JSON.stringify(content);
  const submission = `${path} ${body}`;
  // `crypto.randomUUID` is missing from a page that is served without TLS.
  const key = openSubmissions.get(submission) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  openSubmissions.set(submission, key);
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const created = await call(path, { method: "POST", headers, body });
  openSubmissions.delete(submission);
  return created;
}

/**
 * Saves an answer as a file. A plain link would not carry the token.
 * @param {string} path
 * @param {string} name
 * @param {Options} [options]
 */
export async function download(path, name, options) {
  // The blob has a type that no browser would show as a page, or rename.
  const content = new Blob([await request(path, options)], { type: "application/octet-stream" });
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_MILLIS);
}
