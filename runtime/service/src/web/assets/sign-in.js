// Asks for a token.

import { forgetToken, get, keepToken } from "./api.js";
import { h } from "./dom.js";
import { onSubmit } from "./live.js";
import { field } from "./widgets.js";

/** @param {() => void} signedIn */
export function signInPage(signedIn) {
  const token = h("input", { type: "password", required: true, autofocus: true, pattern: "[ -~]+" });
  const lasting = h("input", { type: "checkbox" });
  const form = h(
    "form",
    { class: "panel form narrow" },
    h("h1", {}, "Sign in"),
    field("Token", token, "An operator makes one with: wisk tenant create NAME"),
    h("label", { class: "check" }, lasting, "Stay signed in on this device"),
    h("button", { class: "primary" }, "Sign in"),
  );
  return onSubmit(form, async () => {
    keepToken(token.value.trim(), lasting.checked);
    try {
      await get("identity");
    } catch (error) {
      forgetToken();
      throw error;
    }
    signedIn();
  });
}
