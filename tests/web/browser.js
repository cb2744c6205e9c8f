// What the browser tests share: one page in one browser, on the cluster that tests/e2e/web.rs starts.
// Importing it starts the browser, and fails any test in which the page throws or calls another site.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, afterEach } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium, firefox } from "playwright-core";

/** @import { Locator, Page } from "playwright-core" */
/** @import { Job } from "../../runtime/service/src/web/wire.js" */

const { BROWSER_PROGRAM: executablePath = "", MODULES, PAGE_URL = "", SCREENSHOTS, WISK = "wisk", WISK_URL } = process.env;
const PATIENCE = 60_000;
export const SHOWCASE = `${MODULES}/showcase.wasm`;

const downloadsPath = mkdtempSync(`${tmpdir()}/wisk-downloads-`);
export const browser = await (executablePath.includes("firefox") ? launchFirefox() : launchChromium());
// Behind TLS the certificate is the test's own.
export const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ignoreHTTPSErrors: true });
context.setDefaultTimeout(PATIENCE);

/** @type {string[]} */
const faults = [];
context.on("weberror", (error) => faults.push(error.error().message));
context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
context.on("console", (message) => /Content.Security|Trusted/.test(message.text()) && faults.push(message.text()));
context.on("request", (request) => {
  const url = request.url();
  if (!url.startsWith("blob:") && !url.startsWith(PAGE_URL)) faults.push(url);
});
export const page = await context.newPage();
afterEach(async () => {
  await page.unrouteAll({ behavior: "ignoreErrors" });
  assert.deepEqual(faults.splice(0), []);
});
after(async () => {
  await browser.close();
  rmSync(downloadsPath, { recursive: true, force: true });
});

function launchChromium() {
  const quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"];
  return chromium.launch({ executablePath, downloadsPath, args: ["--disable-gpu", "--disable-quic", ...quiet] });
}

/** The system's own Firefox, through WebDriver BiDi. */
function launchFirefox() {
  const firefoxUserPrefs = {
    "app.update.enabled": false,
    "browser.download.alwaysOpenPanel": false,
    "network.captive-portal-service.enabled": false,
    "network.connectivity-service.enabled": false,
    // Only the cluster's address is needed, and it is a number.
    "network.dns.disabled": true,
  };
  const wrapper = `${import.meta.dirname}/firefox.sh`;
  return firefox.launch({ channel: "moz-firefox", executablePath: wrapper, downloadsPath, firefoxUserPrefs });
}

export const wisk = (/** @type {string[]} */ ...args) => execFileSync(WISK, args, { encoding: "utf8" }).trim();
export const find = (/** @type {string | RegExp} */ text) => page.getByText(text).first();
export const button = (/** @type {string} */ name) => page.getByRole("button", { name, exact: true });
export const link = (/** @type {string | RegExp} */ name) => page.getByRole("link", { name }).first();
export const table = (/** @type {string} */ name) => page.getByRole("table", { name, exact: true });
export const jobIs = (/** @type {string} */ state) => page.getByRole("status").getByText(state).waitFor();
export const stage = (/** @type {string} */ state) => page.locator(`.stage.${state}`).first();
/** Waits until a text is shown inside the window. */
export const see = (/** @type {string | RegExp} */ text) => inView(find(text));

/** @param {string} name */
export async function shoot(name) {
  const earlier = faults.length;
  await page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });
  // In Firefox, Playwright tries to add a style sheet for a screenshot, and the page's policy refuses it.
  faults.length = earlier;
}

/**
 * Waits until an element lies wholly inside the window, with nothing over it.
 * @param {Locator} locator
 */
export async function inView(locator) {
  await locator.waitFor();
  await until(`${locator} to be inside the window`, () =>
    locator.evaluate((element) => {
      const { left, top, right, bottom } = element.getBoundingClientRect();
      const [line] = element.getClientRects();
      const onTop = line && document.elementFromPoint(line.left + line.width / 2, line.top + line.height / 2);
      return left >= 0 && top >= 0 && right <= innerWidth + 1 && bottom <= innerHeight + 1 && element.contains(onTop ?? null);
    }),
  );
}

/**
 * For what a person would scroll down to.
 * @param {Locator} locator
 */
export async function scrollTo(locator) {
  await locator.scrollIntoViewIfNeeded();
  await inView(locator);
}

/**
 * @param {string} what
 * @param {() => Promise<unknown>} holds
 */
export async function until(what, holds) {
  for (const end = Date.now() + PATIENCE; !(await holds()); await sleep(100)) {
    assert.ok(Date.now() < end, `timed out waiting for ${what}`);
  }
}

/**
 * Presses a button, and waits until the browser has saved a file with this content.
 * It watches the folder, since Playwright reports no download of a blob in Firefox.
 * @param {string} name
 * @param {string} content
 */
export async function download(name, content) {
  await button(name).click();
  /** @param {string} file */
  function hasContent(file) {
    try {
      return readFileSync(`${downloadsPath}/${file}`, "utf8").trim() === content.trim();
    } catch {
      // The browser has given the unfinished file its final name.
      return false;
    }
  }
  await until(`a download of ${content.slice(0, 100)}`, async () => readdirSync(downloadsPath).some(hasContent));
}

/**
 * Loads the page anew.
 * @param {string} address What follows the `#`.
 * @param {Page} [tab]
 */
export async function open(address, tab = page) {
  await tab.goto("about:blank");
  await tab.goto(`${PAGE_URL}#${address}`);
}

/**
 * Calls the API without the page.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function api(path, options) {
  const response = await fetch(`${WISK_URL}/v1/${path}`, options);
  assert.ok(response.ok, `${path}: ${response.status}`);
  return response.json();
}

/**
 * Submits a case of the showcase without the page, and gives the job's id.
 * @param {string[]} args
 * @param {string[]} [flags]
 */
export function start(args, flags = []) {
  return wisk("submit", "--detach", ...flags, SHOWCASE, "--", ...args);
}

/**
 * The same, and waits for the job's end.
 * @param {string[]} args
 * @param {string[]} [flags]
 * @returns {Promise<Job>}
 */
export function run(args, flags) {
  return api(`jobs/${start(args, flags)}?wait=300`);
}

/**
 * @param {string} name
 * @param {string[]} args
 */
export async function fillInSubmit(name, ...args) {
  await link(/^Submit$/).click();
  await page.getByLabel("Module to upload").setInputFiles(SHOWCASE);
  await page.getByLabel("Arguments").fill(args.join("\n"));
  await page.getByLabel("Name", { exact: true }).fill(name);
}

/**
 * @param {string} token
 * @param {{tab?: Page, lasting?: boolean}} [options]
 */
export async function signIn(token, { tab = page, lasting = false } = {}) {
  await tab.getByLabel("Token").fill(token);
  await tab.getByLabel("Stay signed in").setChecked(lasting);
  await tab.getByRole("button", { name: "Sign in" }).click();
  await tab.getByRole("button", { name: "Sign out" }).waitFor();
}

/** The colours on the timeline, each with the number of its pixels. */
export function timelineColours() {
  return page.locator(".timeline canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
    const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    /** @type {Record<string, number>} */
    const colours = {};
    for (let at = 0; at < pixels.length; at += 4) {
      const colour = pixels.slice(at, at + 3).join();
      colours[colour] = (colours[colour] ?? 0) + 1;
    }
    return colours;
  });
}
