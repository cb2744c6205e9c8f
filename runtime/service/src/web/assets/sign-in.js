// Asks for a token.

import { h } from "./dom.js";
import { FieldError, checkboxField, field, onSubmit } from "./form.js";
import { request } from "./request.js";
import { storeToken } from "./session.js";

/**
 * @param {string | null} reason Why the last token stopped serving.
 * @param {() => void} signedIn
 */
export function signInPage(reason, signedIn) {
  const title = "paste the token, which has only ASCII characters";
  const input = h("input", { type: "password", required: true, autofocus: true, pattern: " *[!-~][ -~]*", title });
  const staySignedIn = h("input", { type: "checkbox" });
  const form = h(
    "form",
    { class: "panel form narrow" },
    h("h1", {}, "Sign in"),
    reason && h("p", { class: "muted" }, reason),
    field("Token", input, "An operator makes one with: wisk tenant create NAME"),
    checkboxField("Stay signed in on this device", staySignedIn),
    h("button", { class: "primary" }, "Sign in"),
  );
  return onSubmit(form, async () => {
    const token = input.value.trim();
    await request("identity", { token }).catch((error) => {
      throw error.status === 401 ? new FieldError(input, error.message) : error;
    });
    storeToken(token, staySignedIn.checked);
    signedIn();
  });
}
