// What the page says of stages and tasks that hang, wait, are many, or lose their worker.

import assert from "node:assert/strict";
import { test } from "node:test";
import { api, button, context, find, inView, jobIs, link, open, page, run, scrollTo, see } from "./browser.js";
import { shoot, stage, start, table, timelineColours, until, wisk } from "./browser.js";

/** @import { Page } from "playwright-core" */
/** @import { Task, Worker } from "../../runtime/service/src/web/wire.js" */

/**
 * @param {string} id
 * @returns {Promise<Task[]>}
 */
async function runningTasks(id) {
  return (await api(`jobs/${id}/tasks?state=running`)).tasks;
}

const selectedStage = (/** @type {Page} */ tab, /** @type {number} */ id) =>
  tab.locator('.stage[aria-pressed="true"]', { hasText: `Stage ${id}` }).waitFor();

test("stages are listed by time, and the address holds the chosen action and stage", async () => {
  const { id } = await run(["uneven"]);
  await open(`/jobs/${id}/time`);
  const stages = table("Stages by time").getByRole("link");
  await inView(stages.first());
  const { actions } = await api(`jobs/${id}/actions`);
  /** @type {{id: number, started_ms: number, finished_ms: number}[]} */
  const all = actions.flatMap((/** @type {{stages: unknown[]}} */ action) => action.stages);
  all.sort((a, b) => b.finished_ms - b.started_ms - (a.finished_ms - a.started_ms));
  assert.deepEqual(await stages.allInnerTexts(), all.map((stage) => `Stage ${stage.id}`));
  await shoot("time");

  await link("Stage 1").click();
  await selectedStage(page, 1);
  await page.getByLabel("Action", { exact: true }).selectOption("0");
  await selectedStage(page, 0);
  const other = await context.newPage();
  await other.goto(page.url());
  await selectedStage(other, 0);
  await other.close();
  await page.goBack();
  await selectedStage(page, 1);
});

test("after a timeout, the task that hung is named in the error and leads the slowest", async () => {
  const { id } = await run(["straggler"], ["--timeout=5"]);
  await open(`/jobs/${id}`);
  await inView(page.getByRole("region", { name: "Error" }).getByText(/stage 0, partition 17 .* had run for/));
  await scrollTo(table("Tasks").getByRole("row", { name: /^17 1 cancelled/ }));
  assert.match(await table("Tasks").locator("tbody tr").first().innerText(), /^17\s/);
  await shoot("timeout");
});

test("after a cancel, likewise", async () => {
  const id = start(["straggler"]);
  await until("one task to be left", async () => (await api(`jobs/${id}`)).progress.tasks_done === 39);
  await until("it to be known to run", async () => (await runningTasks(id)).some((task) => task.partition === 17));
  await open(`/jobs/${id}`);
  await button("Cancel").click();
  await inView(page.getByRole("region", { name: "Stopped" }).getByText(/stage 0, partition 17 .* had run for/));
  await scrollTo(table("Tasks").getByRole("row", { name: /^17 1 cancelled/ }));
});

test("tasks that wait for a slot are not drawn as running, and times follow the cluster's clock", async () => {
  const id = start(["backlog"]);
  await until("every slot to hang, with tasks behind it", async () => {
    /** @type {{workers: Worker[]}} */
    const { workers } = await api("workers");
    const hung = (await runningTasks(id)).filter((task) => task.partition >= 3000);
    return hung.length >= 4 && workers.some((worker) => worker.waiting_tasks > 0);
  });
  assert.equal((await runningTasks(id)).length, 4);
  const late = await context.newPage();
  await late.addInitScript(() => {
    const realNow = Date.now;
    Date.now = () => realNow() + 3 * 86_400_000;
  });
  await open(`/jobs/${id}`, late);
  await late.getByText("at most 2 at once on a worker").waitFor();
  assert.match(await late.getByRole("region", { name: "Overview" }).innerText(), /Ran for\s+[\d.]+ (s|ms|min)\b/);
  assert.match(await late.locator(".stage .tally").innerText(), /\d (s|ms)$/);
  await late.close();
  wisk("cancel", id);
});

test("the timeline draws and zooms 100,000 tasks", async () => {
  const { id } = await run(["random"]);
  // Only the page is under test, so the job's record is padded with tasks that never ran.
  const padding = `insert into wisk.tasks
    select ${id}, 0, 0, n, 1, case n % 9973 when 0 then 'lost' else 'succeeded' end, 'worker-' || n % 8, false,
      now() + n * interval '1 ms', now() + (n + 10 + n % 7) * interval '1 ms', (10 + n % 7) * 1000, 0, 0, 0, 0, 0, 0, 0
    from generate_series(100, 100099) n; analyze wisk.tasks`;
  wisk("psql", "--", "--command", padding);
  await open(`/jobs/${id}`);
  await find(/^100,\d{3} tasks on/).waitFor();
  const whole = await timelineColours();
  await page.locator("canvas").focus();
  for (let step = 0; step < 10; step++) await page.keyboard.press("+");
  assert.notDeepEqual(await timelineColours(), whole);
  await page.keyboard.press("0");
  assert.deepEqual(await timelineColours(), whole);
  await page.locator("canvas").hover({ position: { x: 600, y: 100 } });
  await find(/^Stage 0, partition \d+/).waitFor();
  await shoot("large");
});

test("a stage's time stops when its job's worker is lost", async () => {
  const id = start(["stuck"], ["--max-attempts=1"]);
  await open(`/jobs/${id}`);
  await stage("succeeded").waitFor();
  await stage("running").waitFor();
  const [job, { workers }] = [await api(`jobs/${id}`), await api("workers")];
  // Otherwise its finished stage would earn it another attempt.
  wisk("psql", "--", "-c", `update wisk.jobs set attempt = 101, uncounted_attempts = 100 where id = ${id}`);
  process.kill(workers.find((/** @type {Worker} */ worker) => worker.id === job.worker).pid, "SIGKILL");
  await jobIs("failed");
  await see("worker_lost");
  const tally = stage("cancelled").locator(".tally");
  const before = await tally.innerText();
  await open(`/jobs/${id}`);
  assert.equal(await tally.innerText(), before);
});
