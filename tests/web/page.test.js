// Uses the web page as a person would. tests/e2e/web.rs starts the cluster and sets the variables.
// The tests run in order, and the later ones look at the jobs of the earlier.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";

const { CHROMIUM, MODULES, SCREENSHOTS, WISK = "wisk", WISK_URL } = process.env;
const MARKUP = "<img src=x onerror=alert(1)>";

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
page.setDefaultTimeout(90_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().includes(`${WISK_URL}/`) || faults.push(request.url()));
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

const wisk = (/** @type {string[]} */ ...args) => execFileSync(WISK, args, { encoding: "utf8" }).trim();
const shoot = (/** @type {string} */ name) => page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });
const see = (/** @type {string | RegExp} */ text) => page.getByText(text).first().waitFor();
const button = (/** @type {string} */ name) => page.getByRole("button", { name, exact: true });
const link = (/** @type {string | RegExp} */ name) => page.getByRole("link", { name }).first();
const jobIs = (/** @type {string} */ state) => page.getByRole("status").getByText(state).waitFor();
const stage = (/** @type {string} */ state) => page.locator(`.stage.${state}`).first();

/**
 * @param {string} name
 * @param {string[]} args
 */
async function submit(name, ...args) {
  await link(/^Submit$/).click();
  await page.getByLabel("Module to upload").setInputFiles(`${MODULES}/showcase.wasm`);
  await page.getByLabel("Arguments").fill(args.join("\n"));
  await page.getByLabel("Name").fill(name);
  await button("Submit").click();
}

/** The colours on the timeline, each with the number of its pixels. */
function timelineColours() {
  return page.locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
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

test("a submitted job's graph fills in, and its result can be read", async () => {
  await page.goto(`${WISK_URL}/`);
  await see("No job yet");
  await submit("sales by region", "gated", "gate");
  await jobIs("running");
  await stage("succeeded").getByText("12 / 12 tasks").waitFor();
  await page.locator(".stage").getByText("cached").waitFor();
  assert.match(await stage("succeeded").innerText(), /parallelize\s+showcase\.rs:\d+/);

  await fetch(`${WISK_URL}/v1/files/gate`, { method: "PUT" });
  await jobIs("succeeded");
  await stage("skipped").waitFor();
  await page.getByLabel("Action").selectOption({ index: 0 });
  await page.getByRole("button", { name: /^Stage 0/ }).click();
  await page.getByRole("table", { name: "Quantiles" }).getByText("Shuffle write").waitFor();
  await see(/\d+ tasks on \d workers?/);
  await page.getByLabel("Action").selectOption({ index: 1 });
  await shoot("stages");

  await link(/^result/i).click();
  await page.getByRole("table", { name: "Result" }).getByRole("row", { name: "north 5997000" }).waitFor();
  await page.getByRole("table", { name: "gate-out" }).getByText("south 5999000").waitFor();
  await shoot("result");
  const [download] = await Promise.all([page.waitForEvent("download"), button("Download JSON Lines").click()]);
  assert.equal(readFileSync(await download.path(), "utf8").trim(), wisk("result", "1"));
  await link(/^log/i).click();
  await see("done");
  assert.equal(await page.getByRole("log").innerText(), "3 regions have orders\ndone\n");
});

test("a running job is cancelled by keyboard, and focus survives the refreshes", async () => {
  await submit("never ends", "stuck");
  await stage("succeeded").waitFor();
  await stage("running").waitFor();
  await see(/tasks on \d workers?/);
  await shoot("running");
  await link("Workers").click();
  await see(/[1-4] of 4 slots in use/);
  await shoot("workers");
  await page.goBack();
  await button("Cancel").waitFor();
  await page.keyboard.press("Tab");
  for (let refresh = 0; refresh < 2; refresh++) await page.waitForResponse(/\/actions$/);
  await page.keyboard.press("Enter");
  await jobIs("cancelled");
});

test("a failure shows its message and place, and the job can be run again", async () => {
  await submit("bad order", "panic");
  await jobIs("failed");
  const error = await page.getByRole("region", { name: "Error" }).innerText();
  assert.ok(error.includes(`order 4321 is ${MARKUP}`) && /showcase\.rs:\d+/.test(error), error);
  await page.getByRole("table", { name: "Tasks" }).getByText("failed", { exact: true }).first().waitFor();
  // A timeline that has just appeared is drawn in the next frame.
  await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
  assert.ok((await timelineColours())["194,42,53"], "the failed task is drawn in red");
  await shoot("failure");
  await button("Run again").click();
  await see("Repeats");
  await jobIs("failed");
});

test("a module that cannot run is refused with the reason", async () => {
  await link(/^Submit$/).click();
  const file = { name: "notes.wasm", mimeType: "text/plain", buffer: Buffer.from("notes") };
  await page.getByLabel("Module to upload").setInputFiles(file);
  await page.getByText("More options").click();
  await button("Submit").click();
  await page.getByRole("alert").getByText("WebAssembly").waitFor();
  await shoot("submit");
});

test("users' text stays text, and large numbers keep their digits", async () => {
  await submit(MARKUP, "hostile", MARKUP);
  await jobIs("succeeded");
  await page.getByRole("heading", { name: MARKUP }).waitFor();
  await link(/^result/i).click();
  await page.getByRole("row", { name: "18446744073709551615" }).getByText(MARKUP).waitFor();
  await link(/^log/i).click();
  await page.getByRole("log").getByText(MARKUP).waitFor();
  await link("Jobs").click();
  await link(MARKUP).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
});

test("the list of jobs is filtered and live, in light and dark", async () => {
  await button("failed").click();
  await link("sales by region").waitFor({ state: "detached" });
  assert.equal(await page.locator("tbody tr").count(), 2);
  await button("all").click();
  await page.getByLabel("Filter by name").fill("LATE");
  await see("No job matches");
  wisk("submit", "--detach", "--name=latecomer", "--label=team=a", `${MODULES}/showcase.wasm`, "--", "random");
  await link("latecomer").waitFor();
  await page.getByLabel("Filter by name").fill("");
  await link("sales by region").waitFor();
  await shoot("jobs");

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await button("Switch between light and dark").click();
  await page.reload();
  await link("sales by region").click();
  await see(/\d+ tasks on \d workers?/);
  assert.notEqual(await background(), light);
  await shoot("dark");
  await button("Switch between light and dark").click();
  assert.equal(await background(), light);
});

test("the timeline draws and zooms 100,000 tasks", async () => {
  const id = wisk("submit", "--detach", `${MODULES}/showcase.wasm`, "--", "random");
  wisk("wait", "--quiet", id);
  // Only the page is under test, so the job's record is padded with tasks that never ran.
  const padding = `insert into wisk.tasks
    select ${id}, 0, 0, n, 1, case n % 9973 when 0 then 'lost' else 'succeeded' end, 'worker-' || n % 8, false,
      now() + n * interval '1 ms', now() + (n + 10 + n % 7) * interval '1 ms', (10 + n % 7) * 1000, 0, 0, 0, 0, 0, 0, 0
    from generate_series(100, 100099) n; analyze wisk.tasks`;
  wisk("psql", "--", "--command", padding);
  const start = performance.now();
  await page.goto(`${WISK_URL}/#/jobs/${id}`);
  await see(/^100,\d{3} tasks on/);
  const loaded = performance.now();
  const whole = await timelineColours();
  await page.locator("canvas").focus();
  for (let step = 0; step < 10; step++) await page.keyboard.press("+");
  console.log(`loaded in ${Math.round(loaded - start)} ms; ten zooms in ${Math.round(performance.now() - loaded)} ms`);
  assert.notDeepEqual(await timelineColours(), whole);
  await page.keyboard.press("0");
  assert.deepEqual(await timelineColours(), whole);
  await page.locator("canvas").hover({ position: { x: 600, y: 100 } });
  await see(/^Stage 0, partition \d+/);
  await shoot("large");
});

test("once a token exists, the page asks for one and shows only that tenant's jobs", async () => {
  await link("Jobs").click();
  const token = wisk("tenant", "create", "acme");
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await see("unknown or was revoked");
  await shoot("sign-in");
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await see("No job yet");
  await page.reload();
  await see("acme");
  await button("Sign out").click();
  await page.reload();
  await page.getByLabel("Token").waitFor();
});
