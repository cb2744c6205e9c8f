// Signing in, as tenants and as an operator. The tests run in order, each signed in as the last left it.

import { test } from "node:test";
import { SHOWCASE, button, context, fillInSubmit, inView, jobIs, link, open, page, see, shoot } from "./browser.js";
import { signIn, table, until, wisk } from "./browser.js";

test("a refused submission leads to sign-in, and the form is still filled in afterwards", async () => {
  await Promise.all([page.waitForResponse(/\/modules$/), open("/submit")]);
  await fillInSubmit("kept", "random");
  const token = wisk("tenant", "create", "first");
  await button("Submit").click();
  await inView(page.getByLabel("Token"));
  await signIn(token, { lasting: true });
  await button("Submit").click();
  await inView(page.getByRole("heading", { name: "kept" }));
});

test("a tab goes on as its own tenant or asks, whatever another tab does", async () => {
  const other = await context.newPage();
  await fillInSubmit("mine", "random");
  await open("/jobs", other);
  await other.getByRole("button", { name: "Sign out" }).click();
  await see("You signed out in another tab");

  await signIn(wisk("tenant", "create", "a-second-tenant-whose-name-is-as-long-as-a-phone-is-wide"), { tab: other, lasting: true });
  await inView(page.getByLabel("Token"));
  await other.getByRole("button", { name: "Sign out" }).click();
  await signIn(wisk("tenant", "create", "third"), { tab: other });
  await signIn(wisk("tenant", "create", "fourth"), { lasting: true });
  await other.getByRole("link", { name: "Submit", exact: true }).click();
  await other.getByLabel("Module to upload").setInputFiles(SHOWCASE);
  await other.getByRole("button", { name: "Submit" }).click();
  await other.getByRole("region", { name: "Overview" }).getByText("third").waitFor();
  await other.close();
});

test("an operator sees each job's tenant, and reaches that tenant's files", async () => {
  await fillInSubmit("saved", "save", "theirs");
  await button("Submit").click();
  await jobIs("succeeded");
  await button("Sign out").click();
  await signIn(wisk("tenant", "token", "--operator"));
  await link("Jobs").click();
  await inView(table("Jobs").getByRole("columnheader", { name: "Tenant" }));
  await table("Jobs").getByRole("row", { name: "fourth" }).getByRole("link", { name: "saved" }).click();
  await link("theirs").click();
  await inView(link(/^part-00000/));
  await shoot("operator-files");
});

test("signed in on a phone, no page scrolls sideways", async () => {
  await button("Sign out").click();
  await page.setViewportSize({ width: 360, height: 740 });
  const name = "phone".padEnd(60, "e");
  const token = wisk("tenant", "create", name);
  wisk("schedules", "put", name, "--token", token, "--cron", "@yearly", SHOWCASE);
  await signIn(token);
  await fillInSubmit(name, "save", name);
  await button("Submit").click();
  await jobIs("succeeded");
  const job = new URL(page.url()).hash.slice(1);
  for (const [address, text] of /** @type {const} */ ([
    ["/jobs", "succeeded"],
    [job, "Minimum"],
    [`${job}/time`, "Stage 0"],
    [`${job}/result`, "order 0"],
    [`/files/${name}`, "part-00000"],
    ["/schedules", "@yearly"],
    [`/schedules/${name}`, "No tick has a job"],
    ["/workers", "serving"],
    ["/submit", "Arguments"],
  ])) {
    await open(address);
    await page.locator("main").getByText(text).last().waitFor();
    await inView(button("Sign out"));
    await shoot(`phone-${address.split("/").at(-1)?.slice(0, 6)}`);
    await until(`${address} to fit`, () => page.evaluate(() => document.documentElement.scrollWidth <= 360));
  }
});
