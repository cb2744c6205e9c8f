// Shows the page that the address names: #/jobs, #/jobs/ID/TAB, #/workers or #/submit.

import { forgetToken, get } from "./api.js";
import { h, render } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { UNAUTHORIZED, clearTrouble, poll } from "./live.js";
import { signInPage } from "./sign-in.js";
import { submitPage } from "./submit.js";
import { workersPage } from "./workers.js";

/** @import { Identity } from "../wire.js" */

const THEME = "wisk-theme";
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const identity = /** @type {HTMLElement} */ (document.getElementById("identity"));
const themeButton = /** @type {HTMLElement} */ (document.getElementById("theme"));
let leaving = new AbortController();

/** Stops the page that is shown. Answers the signal that will stop the next. */
function leave() {
  leaving.abort();
  leaving = new AbortController();
  clearTrouble();
  return leaving.signal;
}

/**
 * @param {string} title
 * @param {HTMLElement} page
 */
function show(title, page) {
  document.title = `${title} · wisk`;
  main.replaceChildren(page);
  scrollTo(0, 0);
  /** @type {HTMLElement} */ (page.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

function route() {
  const signal = leave();
  const { pathname, searchParams } = new URL(location.hash.slice(1), "wisk://page");
  const [, name, id, tab] = pathname.split("/");
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${name || "jobs"}` ? "page" : null;
  }
  if (name === "workers") show("Workers", workersPage(signal));
  else if (name === "submit") show("Submit", submitPage(signal));
  else if (id && /^\d+$/.test(id)) show(`Job ${id}`, jobPage(id, tab, signal));
  else show("Jobs", jobsPage(searchParams, signal));
}

function start() {
  const signal = leave();
  poll(signal, 0, async () => {
    /** @type {Identity} */
    const { tenant, operator, open } = await get("identity", signal);
    const signOut = h("button", { type: "button", class: "quiet", onclick: signIn }, "Sign out");
    render(identity, !open && [h("span", { class: "muted" }, operator ? "operator" : tenant), signOut]);
    onhashchange = route;
    route();
    return false;
  });
}

function signIn() {
  leave();
  forgetToken();
  render(identity);
  onhashchange = null;
  show("Sign in", signInPage(start));
}

document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
themeButton.onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (theme === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, theme);
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
};
addEventListener(UNAUTHORIZED, signIn);
start();
