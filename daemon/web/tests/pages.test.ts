// The form, the list, many tabs, and narrow screens.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import type { Page } from "playwright-core";
import type { Kind } from "../src/jobs/kinds";
import {
  begin,
  example,
  EXAMPLES,
  FAULT,
  open,
  recordings,
  RECORDINGS,
  REFUSED,
  region,
  selectedRow,
  shows,
  submitted,
  visit,
} from "./harness";
import { writeBenchmark } from "./inputs";

const { browser, drift, end } = await begin();
const jobCount = () => drift.run<{ jobs: { id: number }[] }>("jobs").jobs[0]?.id ?? 0;

await test("the form has every option that the daemon declares, and shows why it refuses a job", () => {
  const work = async (page: Page) => {
    const answer = page.waitForResponse(/api\/v1\/kinds/);
    await page.getByRole("link", { name: "New job" }).click();
    const { kinds } = (await (await answer).json()) as { kinds: Kind[] };
    const tabs = page.getByRole("group", { name: "Kind" });
    for (const { command, form, options } of kinds.filter((kind) => kind.form)) {
      await tabs.getByText(form!.title).click();
      await shows(page.locator(".form"), `drift ${command} ${form!.purpose}.`);
      const fields = await page
        .locator(".form [name]")
        .evaluateAll((inputs) => inputs.map((input) => input.getAttribute("name")));
      const declared = options.filter(({ name }) => name.startsWith("-")).map(({ field }) => field);
      assert.deepEqual(fields.sort(), [...declared, "working_dir"].sort());
    }

    await tabs.getByText("Table").click();
    assert.equal(await page.getByLabel("Output folder").inputValue(), "output");
    await page.getByLabel("Target -tp").fill("a");
    await page.getByLabel("Golden -gp").fill("b");
    await page.getByLabel("Data mapping").check();
    await page.getByRole("button", { name: "Submit" }).click();
    await shows(page.getByRole("alert"), "--data_mapping needs a file");
  };
  return visit(browser, drift.link(), work, REFUSED);
});

await test("the form keeps what was typed, expands ~, trims, and submits once; so does Run again", () =>
  visit(browser, drift.link(), async (page) => {
    const target = page.getByLabel("Target -tp");
    await open(page, "new?kind=diagnose");
    await target.fill(" ~/run ");
    await page.reload();
    assert.deepEqual((await submitted(page, "Submit")).diagnose, { target_path: join(drift.folder, "run") });
    await shows(page.locator(".subject"), "Failed");
    await page.goBack();
    assert.equal(await target.inputValue(), " ~/run ");

    await target.fill(join(EXAMPLES, "golden"));
    await page.locator("form").evaluate((form: HTMLFormElement) => [1, 2, 3].forEach(() => form.requestSubmit()));
    await shows(page.locator(".subject"), /2 diagnose.*Done/);
    await page.getByRole("button", { name: "Run again" }).dblclick({ delay: 150 });
    await shows(page.locator(".subject"), /3 diagnose.*Done/);
    assert.equal(jobCount(), 3);
  }));

await test("ten tabs share one stream, and all of them hear of a job", () =>
  visit(browser, drift.link(), async (first) => {
    await first.getByRole("heading", { name: "Jobs" }).waitFor();
    const pages = [first];
    while (pages.length < 10) {
      const page = await first.context().newPage();
      await page.goto(first.url());
      await page.getByRole("heading", { name: "Jobs" }).waitFor();
      pages.push(page);
    }
    await pages.pop()!.close({ runBeforeUnload: true });
    const { id } = drift.run("diagnose", ...example);
    for (const page of pages) await shows(page.getByRole("row"), new RegExp(`${id} diagnose.*Done.*${FAULT}`));
  }));

await test("no page is wider than 640 px or a phone, and none has a tall header", async () => {
  drift.run("topo", "default", "--devices", "8", "-o", "cluster.json");
  const { id } = drift.run("graph_visualize", ...example, "-o", "out", "--cluster", "cluster.json");
  drift.run("compare", ...example, "-o", "out");
  const file = writeBenchmark(join(drift.folder, "run.jsonl"), 1);
  const perf = drift.run("perf-check", "--perf-file", file, "--history", "nightly", "--record").id;
  const recorded = drift.run("diagnose", ...recordings, "--html", "narrow.html");
  const checked = drift.run("diagnose", "-tp", join(RECORDINGS, "checked")).id;
  const places = {
    jobs: ".jobs",
    new: ".form",
    histories: ".lines",
    [`jobs/${perf}`]: ".side-by-side .lines",
    [`jobs/${id}/verdict`]: ".heat",
    [`jobs/${id}/steps`]: ".step-heat",
    [`jobs/${id}/graph`]: ".values",
    [`jobs/${id}/table`]: ".sheet",
    [`jobs/${id}/cluster`]: ".matrix",
    [`jobs/${id}/job`]: ".rank-cells.labelled",
    [`jobs/${recorded.id}`]: ".tokens",
    [`jobs/${checked}`]: ".inset",
  };
  const excessOf = (page: Page) =>
    page.evaluate(() =>
      Math.max(
        ...[...document.querySelectorAll("html, main, .view, .pane")].map(
          (each) => each.scrollWidth - each.clientWidth,
        ),
      ),
    );
  await visit(browser, `file://${recorded.outputs[0]}`, async (page) => {
    await page.setViewportSize({ width: 360, height: 740 });
    await page.reload();
    await page.locator(".step-charts").waitFor();
    assert.equal(await excessOf(page), 0, "the report");
  });
  await visit(browser, drift.link(), async (page) => {
    for (const width of [640, 360]) {
      await page.setViewportSize({ width, height: 740 });
      for (const [place, content] of Object.entries(places)) {
        await open(page, place);
        await page.locator(content).first().waitFor();
        const header = await page.evaluate(
          () => document.querySelector(".subject")?.getBoundingClientRect().bottom ?? 0,
        );
        assert.equal(await excessOf(page), 0, `${place} at ${width} px`);
        assert.ok(header < 200, `the header of ${place} ends at ${header} px`);
      }
    }
    await open(page, `jobs/${id}/graph`);
    await shows(selectedRow(page), FAULT);
  });
});

await test("the list skips no job after an old bookmark, keeps its place, and is searched and filtered whole", async () => {
  const { url, token } = drift.run<{ url: string; token: string }>("token");
  const body = JSON.stringify({ request: { overflow_check: { input_path: "absent", output_path: "out" } } });
  for (let count = 0; count < 210; count++)
    assert.ok(
      (await fetch(`${url}/api/v1/jobs`, { method: "POST", body, headers: { Authorization: `Bearer ${token}` } })).ok,
    );
  drift.say("wait", String(jobCount()));
  await visit(browser, drift.link(2), async (page) => {
    const rows = page.locator(".jobs tbody tr");
    const toList = () => page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name: "Jobs" }).click();
    await region(page, "Verdict").waitFor();
    await toList();
    await shows(rows.nth(199), `in ${drift.folder}`);
    assert.equal(await rows.count(), 200);
    await page.getByRole("button", { name: "Show older jobs" }).click();
    await shows(rows.last(), /^1 diagnose/);
    assert.equal(await rows.count(), jobCount() - 1, "all but the diagnosis that the page started");

    await rows.nth(150).scrollIntoViewIfNeeded();
    const top = (await rows.nth(150).boundingBox())!.y;
    await rows.nth(150).getByRole("link").click();
    await page.locator(".subject").waitFor();
    await toList();
    assert.equal((await rows.nth(150).boundingBox())!.y, top);

    await page.reload();
    await page.getByRole("searchbox").fill("DIAGNOSE examples");
    await shows(rows.last(), /^2 diagnose/);
    await page.getByLabel("Result").selectOption("error");
    await shows(rows.last(), /^4 diagnose/);
    assert.equal(await rows.count(), 2);
  });
});

await test("a bookmark works after the daemon has been started again", () =>
  visit(
    browser,
    drift.link(4),
    async (page) => {
      await shows(region(page, "Verdict"), FAULT);
      const bookmark = page.url();
      await page.goto("about:blank");
      drift.run("daemon", "stop");
      drift.run("jobs");
      await page.goto(bookmark);
      await shows(region(page, "Verdict"), FAULT);
    },
    REFUSED,
  ));

await end();
