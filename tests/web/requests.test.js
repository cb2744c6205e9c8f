// Forms, uploads and outages.

import assert from "node:assert/strict";
import { copyFileSync, mkdtempSync, rmSync, truncateSync, utimesSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { SHOWCASE, api, button, context, fillInSubmit, find, inView, jobIs, link, open, page, run } from "./browser.js";
import { see, shoot, table } from "./browser.js";

/** @import { Job } from "../../runtime/service/src/web/wire.js" */

const UNREACHABLE = "the cluster cannot be reached";

/**
 * @param {string} name
 * @returns {Promise<Job[]>}
 */
async function jobsNamed(name) {
  return (await api(`jobs?name=${name}`)).jobs;
}

/**
 * Waits for a message that is in view beside a control, which has the focus.
 * @param {string} label
 * @param {string | RegExp} message
 */
async function seeAtField(label, message) {
  const control = page.getByLabel(label);
  await inView(page.locator(".field", { has: control }).getByRole("alert").getByText(message));
  await inView(control.and(page.locator(":focus")));
}

/**
 * @param {string} name
 * @param {Buffer} buffer
 */
async function upload(name, buffer) {
  await page.getByLabel("Files to upload").setInputFiles({ name, mimeType: "text/plain", buffer });
  await button("Upload").click();
}

test("a wrong option is explained in view, at its field, by its label", async () => {
  await open("/submit");
  await fillInSubmit("wrong", "random");
  const fold = () => find("More options").click();
  await fold();
  await page.getByLabel("Timeout in seconds").fill("0");
  await fold();
  await button("Submit").click();
  await seeAtField("Timeout in seconds", "Timeout in seconds: enter a whole number from 1 to");
  await page.getByLabel("Timeout in seconds").fill("");
  for (const [label, value, message] of /** @type {const} */ ([
    ["Sandbox memory in MB", "5000000000", "Sandbox memory in MB: enter a whole number from 1 to"],
    ["Labels", "team", "Labels: “team” is not of the form key=value"],
    ["Sandbox memory in MB", "8192", /^Sandbox memory in MB may be at most \d+ on this cluster/],
  ])) {
    await page.getByLabel(label).fill(value);
    await button("Submit").click();
    await seeAtField(label, message);
    await page.getByLabel(label).fill("");
  }
  await shoot("wrong-option");
  assert.deepEqual(await jobsNamed("wrong"), []);
});

test("a submission whose answer was lost is one job when it is sent again", async () => {
  await open("/submit");
  await fillInSubmit("once", "random");
  await page.route("**/v1/jobs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await button("Submit").click();
  await see("the request got no answer");
  assert.equal((await jobsNamed("once")).length, 1);
  await button("Submit").click();
  await jobIs("succeeded");
  assert.equal((await jobsNamed("once")).length, 1);

  await fillInSubmit("once", "random");
  await button("Submit").click();
  await jobIs("succeeded");
  assert.equal((await jobsNamed("once")).length, 2, "a submission that succeeded can be repeated on purpose");
});

test("a double click on Run again makes one job, however soon the next page comes", async () => {
  const { id } = await run(["random"], ["--name=twice"]);
  await open(`/jobs/${id}`);
  await button("Run again").dblclick();
  await see("Repeats");
  await jobIs("succeeded");
  // The second click of a slow double click, on the new job's page.
  await button("Run again").dispatchEvent("click", { detail: 2 });
  await link("Jobs").click();
  await link("twice").waitFor();
  assert.deepEqual((await jobsNamed("twice")).map((job) => job.state), ["succeeded", "succeeded"]);

  await open(`/jobs/${(await run(["stuck"], ["--timeout=1"])).id}`);
  await jobIs("failed");
  const place = await button("Run again").boundingBox();
  await button("Run again").click();
  await see("Repeats");
  assert.deepEqual(await button("Run again").boundingBox(), place, "Cancel never takes its place");
});

test("an upload shows its progress, and the module is then listed by its file's name", async () => {
  await open("/submit");
  await fillInSubmit("", "random");
  const network = await context.newCDPSession(page);
  /** @param {number} uploadThroughput */
  const limit = (uploadThroughput) =>
    network.send("Network.emulateNetworkConditions", { offline: false, latency: 0, downloadThroughput: -1, uploadThroughput });
  await limit(20_000);
  await button("Submit").click();
  await see(/Uploading showcase\.wasm: .* of .*iB/);
  await limit(-1);
  await jobIs("succeeded");
  await network.detach();
  await link(/^Submit$/).click();
  await page.getByRole("option", { name: /^showcase\.wasm \(/ }).waitFor({ state: "attached" });
  await page.getByLabel("Or one uploaded before").selectOption({ index: 1 });
  await page.getByLabel("Arguments").fill("random");
  await find("More options").click();
  await page.getByLabel("Environment variables").fill("MODE=a=b");
  await button("Submit").click();
  await inView(page.getByRole("heading", { name: /^#\d+ showcase$/ }));
  await see("MODE=a=b");
});

test("a module that was rebuilt after it was chosen is not taken for an outage", async (t) => {
  const folder = mkdtempSync(`${tmpdir()}/wisk-web-`);
  t.after(() => rmSync(folder, { recursive: true }));
  copyFileSync(SHOWCASE, `${folder}/job.wasm`);
  await open("/submit");
  await page.getByLabel("Module to upload").setInputFiles(`${folder}/job.wasm`);
  // The browser notes the file's time when the page first asks for its size.
  await page.getByLabel("Module to upload").evaluate((/** @type {HTMLInputElement} */ input) => input.files?.[0]?.size);
  utimesSync(`${folder}/job.wasm`, 1000, 1000);
  await button("Submit").click();
  await seeAtField("Module to upload", "job.wasm has changed on disk");
  assert.equal(await find(UNREACHABLE).count(), 0);
});

test("an outage is shown while it lasts, also on a page that does not refresh", async () => {
  await open(`/jobs/${(await run(["random"])).id}/log`);
  await see("The job has printed nothing");
  await page.route("**/v1/**", (route) => route.fulfill({ status: 503, contentType: "text/html", body: "<h1>503</h1>" }));
  await button("Run again").click();
  await see(UNREACHABLE);
  await page.unrouteAll();
  await find(UNREACHABLE).waitFor({ state: "hidden" });
  await see("the request got no answer");
});

test("a request that hangs is shown too", async () => {
  await open("/workers");
  await see("slots in use");
  const held = new Promise((resolve) => page.route("**/v1/workers", resolve, { times: 1 }));
  await see(UNREACHABLE);
  await (await held).continue();
  await find(UNREACHABLE).waitFor({ state: "hidden" });
});

test("the label filter says that it matches whole labels, and Back restores a filter", async () => {
  await run(["random"], ["--name=labelled", "--label=team=search"]);
  await open("/jobs");
  await inView(page.getByPlaceholder("Whole label"));
  await page.getByLabel("Filter by label").pressSequentially("team=sea");
  await see("A label matches only whole");
  await page.getByLabel("Filter by label").pressSequentially("rch");
  await link("labelled").waitFor();
  await button("failed").click();
  await see("No job matches");
  await page.goBack();
  await link("labelled").waitFor();
  assert.equal(await table("Jobs").locator("tbody tr").count(), 1);
});

test("a file is replaced only on request, and one that has no preview says why", async () => {
  await open("/files");
  await upload("notes.gz", gzipSync("first"));
  await link("notes.gz").waitFor();
  await upload("notes.gz", gzipSync("second"));
  await seeAtField("Files to upload", "notes.gz exists already");
  await page.getByLabel("Replace files").check();
  await button("Upload").click();
  await see("Uploaded 1 of 1 file");
  await upload("sheet.xlsx", Buffer.from("PK\x03\x04 and so on"));
  await link("sheet.xlsx").click();
  await see(/There is no preview: .*Excel workbook/);
  await open("/files/notes.gz");
  await see(/^second$/);
  truncateSync(`${process.env.WISK_DATA}/sheet.xlsx`, 2 ** 31 + 1);
  await open("/files/sheet.xlsx");
  await see("too large for the page; use wisk files get");
  await open("/files/absent");
  await see("`absent` does not exist");
  await open("/files/../jobs");
  await see("a path cannot have . or ..");
});
