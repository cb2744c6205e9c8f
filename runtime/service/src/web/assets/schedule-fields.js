// The part of the submit form that makes the job a schedule's.

import { call } from "./api.js";
import { h } from "./dom.js";
import { FieldError, field } from "./form.js";

/** @import { Schedule } from "../wire.js" */

/** @type {Record<Schedule["overlap"], string>} */
export const OVERLAPS = { wait: "Wait for it", skip: "Skip the tick", allow: "Run beside it" };
/** @type {Record<Schedule["catch_up"], string>} */
export const CATCH_UPS = { all: "Run every missed tick", latest: "Run only the latest" };

/** @param {Record<string, string>} titles By value. */
function choice(titles) {
  return h("select", {}, Object.entries(titles).map(([value, title]) => h("option", { value }, title)));
}

export function scheduleFields() {
  const name = h("input", {
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,62}",
    title: "enter up to 63 letters, digits, dots, hyphens and underscores",
  });
  const cron = h("input", { name: "cron", placeholder: "30 2 * * *", spellcheck: "false", class: "mono" });
  const timeZone = h("input", { name: "time_zone", placeholder: "UTC", spellcheck: "false" });
  const [overlap, catchUp] = [choice(OVERLAPS), choice(CATCH_UPS)];
  const element = h(
    "details",
    {},
    h("summary", {}, "Repeat on a schedule"),
    field("Schedule", name, "A name for it. In an argument, {{date}} is the tick's date and {{date-1d}} the day before."),
    h("div", { class: "pair" }, field("Cron", cron, "Minute, hour, day, month, weekday."), field("Time zone", timeZone, "Such as Europe/Berlin.")),
    h("div", { class: "pair" }, field("If an earlier job has not ended", overlap), field("After downtime", catchUp)),
  );

  /**
   * Adds the schedule, and gives its name.
   * @param {object} job
   */
  async function put(job) {
    if (!name.value) throw new FieldError(name, "enter a name for the schedule");
    /** @type {{schedules: Schedule[]}} */
    const { schedules } = await call("schedules");
    if (schedules.some((schedule) => schedule.name === name.value)) {
      throw new FieldError(name, "there is one of that name; delete it first, or choose another name");
    }
    const schedule = { cron: cron.value, time_zone: timeZone.value || null, overlap: overlap.value, catch_up: catchUp.value, job };
    const headers = { "Content-Type": "application/json" };
    await call(`schedules/${name.value}`, { method: "PUT", headers, body: JSON.stringify(schedule) });
    return name.value;
  }

  return { element, put, isFilledIn: () => Boolean(name.value || cron.value) };
}
