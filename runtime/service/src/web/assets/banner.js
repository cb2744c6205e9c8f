// The line at the top of the window that says what is wrong.

const banner = /** @type {HTMLElement} */ (document.getElementById("banner"));
/** A message about the connection is shown in place of an error, since it is often the cause. */
const messages = { connection: "", error: "" };

/**
 * @param {keyof typeof messages} kind
 * @param {string} message Empty to take it back.
 */
export function setBanner(kind, message) {
  messages[kind] = message;
  const shown = messages.connection || messages.error;
  if (banner.textContent !== shown) banner.textContent = shown;
  banner.hidden = !shown;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
