// Whom this tab acts as. The token is read from storage only when the page loads, so that signing in
// elsewhere never changes the tenant of a tab that is open.

/** @import { Identity } from "../wire.js" */

/** Fired on the window when this tab needs a new token. Its `detail` says why, if it had one. */
export const SIGNED_OUT = "wisk-signed-out";
const TOKEN = "wisk-token";

/** @type {{token: string | null, identity: Identity | null}} */
export const session = { token: sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN), identity: null };

/**
 * @param {string} token
 * @param {boolean} isPersistent Whether it outlives this tab.
 */
export function storeToken(token, isPersistent) {
  session.token = token;
  sessionStorage.removeItem(TOKEN);
  (isPersistent ? localStorage : sessionStorage).setItem(TOKEN, token);
}

/** @param {string} [reason] */
export function signOut(reason) {
  const detail = session.token && reason;
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(TOKEN) === session.token) storage.removeItem(TOKEN);
  }
  session.token = session.identity = null;
  dispatchEvent(new CustomEvent(SIGNED_OUT, { detail }));
}

addEventListener("storage", ({ key, oldValue }) => {
  if (key === TOKEN && oldValue && oldValue === session.token) signOut("You signed out in another tab.");
});
