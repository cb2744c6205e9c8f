// Calls the API, with the token if there is one. Paths are relative, so a proxy may add a prefix.

/** @import { Problem } from "../wire.js" */

const TOKEN = "wisk-token";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if nothing answered.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/**
 * @param {string} token
 * @param {boolean} lasting Whether it outlives this tab.
 */
export function keepToken(token, lasting) {
  forgetToken();
  (lasting ? localStorage : sessionStorage).setItem(TOKEN, token);
}

export function forgetToken() {
  localStorage.removeItem(TOKEN);
  sessionStorage.removeItem(TOKEN);
}

/**
 * Answers with the body's text and its size, or throws an `ApiError`.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options = {}) {
  const headers = new Headers(options.headers);
  const token = sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  let response, body;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
    body = await response.arrayBuffer();
  } catch {
    options.signal?.throwIfAborted();
    throw new ApiError(0, "the cluster cannot be reached");
  }
  const text = new TextDecoder().decode(body);
  if (response.ok) return { text, bytes: body.byteLength };
  // HAProxy's own errors are HTML.
  const isOurs = response.headers.get("Content-Type") === "application/json";
  /** @type {Problem | undefined} */
  const problem = isOurs ? JSON.parse(text).error : undefined;
  throw new ApiError(response.status, problem?.message ?? `no worker answered (${response.status})`);
}

/**
 * Parses JSON. An integer too large for a double becomes a string, and keeps its digits.
 * @param {string} text
 */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
  // Reviving is several times slower, and seldom needed.
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export async function get(path, signal) {
  return parse((await request(path, { signal })).text);
}

/**
 * @param {string} path
 * @param {Blob | object} [body] A module, or JSON.
 */
export async function post(path, body) {
  const isModule = body instanceof Blob;
  const headers = { "Content-Type": isModule ? "application/wasm" : "application/json" };
  const options = { method: "POST", headers, body: isModule ? body : JSON.stringify(body) };
  return parse((await request(path, options)).text);
}
