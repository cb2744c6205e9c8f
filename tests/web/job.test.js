// What the page says of a job's log, result, error and files.

import assert from "node:assert/strict";
import { dirname } from "node:path";
import { test } from "node:test";
import { api, button, find, inView, link, open, page, run, scrollTo, see, shoot, SHOWCASE, start, table, until, wisk } from "./browser.js";

test("the live log says when it pauses, and goes on at the job's end", async () => {
  await open(`/jobs/${start(["flood"])}/log`);
  const log = page.getByRole("log");
  const end = () => log.evaluate((element) => element.textContent.slice(-1100));
  await until("the notice", async () => (await end()).endsWith("its end comes when the job ends]\n"));
  await scrollTo(log);
  assert.ok(await log.evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight < 20), "the notice is in view");
  await button("Cancel").click();
  await until("the rest", async () => !(await end()).includes("job ends]"));
});

test("the log shows what a terminal would, without its commands", async () => {
  await open(`/jobs/${(await run(["terminal"])).id}/log`);
  await inView(page.getByRole("log"));
  assert.equal((await page.getByRole("log").innerText()).trim(), "green\n100%\nlast");
});

test("a result keeps its columns' order and its numbers, and a long cell can be opened", async () => {
  await open(`/jobs/${(await run(["awkward-rows"])).id}/result`);
  await inView(table("Result").getByRole("cell", { name: "[18446744073709551615]", exact: true }));
  assert.deepEqual(await table("Result").locator("th").allInnerTexts(), ["2024", "2023", "ids", "note"]);
  assert.ok(await find(/the end$/).isHidden());
  await table("Result").locator("summary").click();
  await scrollTo(find(/the end$/));
});

test("a panic's details show though main replaced the action's error", async () => {
  await open(`/jobs/${(await run(["wrapped"])).id}`);
  await see("the nightly report failed");
  await inView(page.getByRole("region", { name: "Action 0 (count) failed" }).getByText("order 4321 has no price"));
  await shoot("wrapped");
  await table("Tasks").locator("summary").click();
  await scrollTo(table("Tasks").getByText(/in map at src/));
  await find("Operators and their source lines").click();
  await scrollTo(find(/^parallelize at src\/bin\/showcase\.rs:\d+/));
});

test("a job that only saved says so, and leads to its files", async () => {
  await open(`/jobs/${(await run(["save", "orders/today"])).id}`);
  await see("1 saved output");
  assert.equal(await find("0 rows").count(), 0);
  await link("orders/today").click();
  await link(/^part-00001/).click();
  await see("the first 100 lines");
  assert.match(await page.getByRole("region", { name: "Preview" }).innerText(), /^order 500\n/);
});

test("tasks and logs that retention has removed are said to be gone", async () => {
  await api("files/open", { method: "PUT" });
  const { id } = await run(["gated", "open"]);
  wisk("gc", "--keep-tasks=0", "--keep-logs=0");
  await open(`/jobs/${id}/stages?stage=0`);
  await scrollTo(find("Its tasks are no longer kept"));
  assert.equal(await find("No task has succeeded").count(), 0);
  await link(/^log/i).click();
  await see("The log is no longer kept");
});

test("a resumed job shows where each attempt began, and which actions were replayed", async () => {
  const id = wisk("submit", "--detach", `${dirname(SHOWCASE)}/resumable.wasm`, "--", "rounds");
  const sql = (/** @type {string} */ query) => wisk("psql", "--", "-XAtc", query);
  const isHalted = `select count(*) > 8 from wisk.logs, wisk.journals j where logs.job_id = ${id} and j.job_id = ${id}`;
  await until("the eighth round", async () => sql(isHalted) === "t");
  sql(`select wisk.end_run(j, 'handed_back', null, null) from wisk.jobs j where id = ${id}`);
  await open(`/jobs/${id}?action=0`);
  await see("began at action 0, handed back");
  await see("action 14");
  await scrollTo(find(/checkpoint at .*, replayed from an earlier attempt/));
  await button("Cancel").click();
});
