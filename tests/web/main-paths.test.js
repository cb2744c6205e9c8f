// The page's main paths, as a person would take them. They also run behind TLS, and in Firefox.
// The tests run in order, and the later ones look at the jobs of the earlier.

import assert from "node:assert/strict";
import { test } from "node:test";
import { api, button, download, fillInSubmit, find, inView, jobIs, link, open, page, see } from "./browser.js";
import { shoot, stage, start, timelineColours, wisk } from "./browser.js";

const MARKUP = "<img src=x onerror=alert(1)>";

/**
 * @param {string} name
 * @param {string[]} args
 */
async function submit(name, ...args) {
  await fillInSubmit(name, ...args);
  await button("Submit").click();
}

test("a submitted job's graph fills in, and its result can be read", async () => {
  await open("");
  await see("No job yet");
  await submit("sales by region", "gated", "gate");
  await jobIs("running");
  await stage("succeeded").getByText("12 / 12 tasks").waitFor();
  await page.locator(".stage").getByText("cached").waitFor();
  assert.match(await stage("succeeded").innerText(), /parallelize\s+showcase\.rs:\d+/);

  await api("files/gate", { method: "PUT" });
  await jobIs("succeeded");
  await stage("skipped").waitFor();
  await page.getByLabel("Action", { exact: true }).selectOption({ index: 0 });
  await page.getByRole("button", { name: /^Stage 0/ }).click();
  await page.getByRole("table", { name: "Quantiles" }).getByText("Shuffle write").waitFor();
  await find(/\d+ tasks on \d workers?/).waitFor();
  await page.getByLabel("Action", { exact: true }).selectOption({ index: 1 });
  await shoot("stages");

  await link(/^result/i).click();
  await page.getByRole("table", { name: "Result" }).getByRole("row", { name: "north 5997000" }).waitFor();
  await page.getByRole("table", { name: "gate-out" }).getByText("south 5999000").waitFor();
  await shoot("result");
  await download("Download JSON Lines", wisk("result", "1"));
  await link(/^log/i).click();
  await see("done");
  assert.equal(await page.getByRole("log").innerText(), "3 regions have orders\ndone\n");
});

test("a running job is cancelled by keyboard, and focus survives the refreshes", async () => {
  await submit("never ends", "stuck");
  await stage("succeeded").waitFor();
  await stage("running").waitFor();
  await find(/tasks on \d workers?/).waitFor();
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
  await inView(page.getByRole("alert").getByText(/^Module to upload: .*WebAssembly/));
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
  start(["random"], ["--name=latecomer", "--label=team=a"]);
  await link("latecomer").waitFor();
  await page.getByLabel("Filter by name").fill("");
  await link("sales by region").waitFor();
  await shoot("jobs");

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await button("Switch between light and dark").click();
  await page.reload();
  await link("sales by region").click();
  await find(/\d+ tasks on \d workers?/).waitFor();
  assert.notEqual(await background(), light);
  await shoot("dark");
  await button("Switch between light and dark").click();
  assert.equal(await background(), light);
});

test("a file is uploaded, previewed and downloaded", async () => {
  const content = `id,note\n1,${MARKUP}\n`;
  await link(/^Files$/).click();
  await page.getByLabel("Files to upload").setInputFiles({ name: "a #1 100%.csv", mimeType: "text/csv", buffer: Buffer.from(content) });
  await page.getByLabel("Subfolder").fill("in?");
  await button("Upload").click();
  await see("Uploaded 1 of 1 file");
  await shoot("files");
  await link("in?/").click();
  await link("a #1 100%.csv").click();
  await see(`1,${MARKUP}`);
  await download("Download", content);
  assert.equal(wisk("files", "get", "in?/a #1 100%.csv"), content.trim());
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
  await see(/^acme$/);
  await button("Sign out").click();
  await page.reload();
  await page.getByLabel("Token").waitFor();
});
