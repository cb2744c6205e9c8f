// Shows the page that the address names: #/jobs, #/jobs/ID/TAB, #/schedules/NAME, #/files/PATH,
// #/workers or #/submit.

import { href, watchPath } from "./address.js";
import { get } from "./api.js";
import { setBanner } from "./banner.js";
import { h, render } from "./dom.js";
import { filesPage } from "./files.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { poll } from "./live.js";
import { schedulePage, schedulesPage } from "./schedules.js";
import { SIGNED_OUT, session, signOut } from "./session.js";
import { signInPage } from "./sign-in.js";
import { discardDraft, submitPage } from "./submit.js";
import { workersPage } from "./workers.js";

/** @import { Identity } from "../wire.js" */

const THEME = "wisk-theme";
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const identityArea = /** @type {HTMLElement} */ (document.getElementById("identity"));
const themeButton = /** @type {HTMLElement} */ (document.getElementById("theme"));
let pageController = new AbortController();
let sessionController = new AbortController();

/**
 * Stops the page that is shown, and shows another.
 * @param {string} title
 * @param {(signal: AbortSignal) => HTMLElement} makePage
 */
function show(title, makePage) {
  pageController.abort();
  pageController = new AbortController();
  setBanner("error", "");
  const page = makePage(pageController.signal);
  document.title = `${title} · wisk`;
  main.replaceChildren(page);
  scrollTo(0, 0);
  /** @type {HTMLElement} */ (page.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

/** @param {string[]} path */
function route([name = "jobs", ...rest]) {
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === href([name]) ? "page" : null;
  }
  const [id, tab] = rest;
  if (name === "workers") show("Workers", workersPage);
  else if (name === "schedules" && id) show(id, (signal) => schedulePage(id, signal));
  else if (name === "schedules") show("Schedules", schedulesPage);
  else if (name === "submit") show("Submit", submitPage);
  else if (name === "files") show(rest.at(-1) ?? "Files", (signal) => filesPage(rest, signal));
  else if (id && /^\d+$/.test(id)) show(`Job ${id}`, (signal) => jobPage(id, tab, signal));
  else show("Jobs", jobsPage);
}

function startSession() {
  sessionController = new AbortController();
  const { signal } = sessionController;
  poll(signal, 0, async () => {
    /** @type {Identity} */
    const identity = await get("identity", signal);
    session.identity = identity;
    const onclick = () => {
      discardDraft();
      signOut();
    };
    const name = identity.operator ? "operator" : identity.tenant;
    const button = h("button", { type: "button", class: "quiet", onclick }, "Sign out");
    render(identityArea, !identity.open && [h("span", { class: "muted", title: name }, name), button]);
    watchPath(signal, route);
    return false;
  });
}

addEventListener(SIGNED_OUT, (event) => {
  if (sessionController.signal.aborted) return;
  sessionController.abort();
  render(identityArea);
  show("Sign in", () => signInPage(/** @type {CustomEvent} */ (event).detail, startSession));
});

document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
themeButton.onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (theme === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, theme);
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
};
startSession();
