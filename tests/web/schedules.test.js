// Schedules and start times on the page.

import assert from "node:assert/strict";
import { test } from "node:test";
import { api, button, fillInSubmit, find, link, open, page, scrollTo, see, shoot, table, until } from "./browser.js";

test("a schedule is made, paused, backfilled and deleted", async () => {
  await open("/schedules");
  await see("No schedule yet");
  await fillInSubmit("", "save", "<b>/{{date-1d}}");
  await find("Repeat on a schedule").click();
  await page.getByLabel("Schedule", { exact: true }).fill("totals");
  await page.getByLabel("Cron").fill("30 25 * * *");
  await page.getByLabel("Time zone").fill("Europe/Berlin");
  await button("Submit").click();
  await see("Cron is not five fields");
  await page.getByLabel("Cron").fill("30 2 * * *");
  await shoot("schedule-form");
  await button("Submit").click();
  await button("Pause").click();
  await see("paused");

  await page.getByLabel("First day").fill("2025-03-01");
  await page.getByLabel("Last day").fill("2025-03-02");
  await button("Backfill").click();
  await scrollTo(find("Submitted 2 jobs for 2 past ticks"));
  await until("both jobs", async () => (await table("Latest jobs").getByText("succeeded").count()) === 2);
  await shoot("schedule");
  await table("Latest jobs").getByRole("row", { name: "<b>/2025-02-28" }).getByRole("link").click();
  await page.getByRole("region", { name: "Overview" }).getByRole("link", { name: "totals" }).click();
  await button("Resume").click();
  await button("Pause").waitFor();

  await link("Schedules").click();
  await table("Schedules").getByText("Europe/Berlin").waitFor();
  await shoot("schedules");
  await link("totals").click();
  await button("Delete").click();
  await button("Really delete").click();
  await see("No schedule yet");
  assert.deepEqual(await api("schedules"), { schedules: [] });
});

test("a job with a start time says when it starts, and a missing secret is named", async () => {
  await open("/jobs");
  await fillInSubmit("later", "random");
  await find("More options").click();
  await page.getByLabel("Start at").fill("2900-06-15T12:00");
  await page.getByLabel("Secrets").fill("ABSENT");
  await button("Submit").click();
  await see("no secret `ABSENT`");
  await page.getByLabel("Secrets").fill("");
  await button("Submit").click();
  await see(/starts at 2900-06-1\d/);
});
