// The main path, in the other engine.
import { join } from "node:path";
import { test } from "node:test";
import { begin, EXAMPLES, FAULT, launchFirefox, region, selectedCall, selectedRow, shows, tab, visit } from "./harness";

const { browser, drift, end } = await begin(launchFirefox);

await test("in Firefox, a job from the form leads from a symptom to its cause, and to its steps and its graph", () =>
  visit(browser, drift.link(), async (page) => {
    await page.getByRole("link", { name: "New job" }).click();
    await page.getByLabel("Target -tp").fill(join(EXAMPLES, "target"));
    await page.getByLabel("Golden -gp").fill(join(EXAMPLES, "golden"));
    await page.getByRole("button", { name: "Submit" }).click();
    await shows(region(page, "Verdict"), FAULT);
    await page
      .getByRole("button", { name: /^head, step 0/ })
      .first()
      .click();
    await page.getByRole("link", { name: "Go to the cause" }).click();
    await shows(selectedCall(page), FAULT);
    await tab(page, "Steps");
    await page.locator(".step-heat .shade-cause").waitFor();
    await tab(page, "Graph");
    await shows(selectedRow(page), FAULT);
    await shows(page.locator(".drawing .box.cause"), "__mul__");
  }));

await end();
