// A profiled job's flame graphs, and its download.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { SHOWCASE, api, browser, button, download, find, inView, jobIs, link, open, page, run } from "./browser.js";
import { scrollTo, see, shoot, table } from "./browser.js";

const graph = page.getByRole("group", { name: "Flame graph" });
const call = (/** @type {string} */ name) => graph.getByRole("button", { name, exact: true });
const widthOf = async (/** @type {string} */ name) => (await call(name).boundingBox())?.width ?? 0;

test("the function that takes most of the time is the widest of the job's own", async () => {
  await open("/submit");
  await page.getByLabel("Module to upload").setInputFiles(SHOWCASE.replace("showcase", "hot"));
  await page.getByLabel("Arguments").fill("8\n300");
  await page.getByLabel("Profile the tasks").check();
  await button("Submit").click();
  await jobIs("succeeded");
  await open("/jobs/1/time?stage=0");
  await inView(call("hot::grind"));
  const widths = await graph.locator(".job").evaluateAll((calls) => calls.map((call) => call.getBoundingClientRect().width));
  assert.equal(await widthOf("hot::grind"), Math.max(...widths));
  assert.match(await table("Top functions").locator("tbody tr").first().innerText(), /^hot::grind/);
  await shoot("profile");

  await call("hot::polish").click();
  await call("hot::grind").waitFor({ state: "detached" });
  assert.equal(await widthOf("hot::polish"), await widthOf("all tasks"));
  await call("all tasks").click();
  await call("hot::grind").waitFor();

  assert.equal(await call("wisk_task").count(), 0);
  await page.getByLabel("Show every library call").check();
  await scrollTo(call("wisk_task"));

  await link("Flame graph of stage 1").click();
  await call("hot::grind").waitFor({ state: "detached" });
  await page.reload();
  await scrollTo(call("[sleep]"));
  await page.getByRole("heading", { name: "Profile of stage 1" }).waitFor();
});

test("speedscope opens the download", async () => {
  const profile = JSON.stringify(await api("jobs/1/profile"));
  await download("Download for speedscope", profile);
  const speedscope = await browser.newPage();
  await speedscope.goto(pathToFileURL(`${import.meta.dirname}/node_modules/speedscope/dist/release/index.html`).href);
  const file = { name: "job-1.speedscope.json", mimeType: "application/json", buffer: Buffer.from(profile) };
  await speedscope.locator("input[type=file]").setInputFiles(file);
  await speedscope.getByText("Sandwich").click();
  await speedscope.getByRole("row", { name: "hot::grind" }).waitFor();
  await speedscope.close();
});

test("a job without a profile says how to get one", async () => {
  await open(`/jobs/${(await run(["random"])).id}/time`);
  await inView(table("Stages by time"));
  await see("submit it with --profile");
  assert.equal(await find("Flame graph").count(), 0);
});
