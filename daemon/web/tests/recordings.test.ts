// What the dashboard and the report show of recordings.
import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import type { Page } from "playwright-core";
import type { Diagnosis } from "../src/verdict/types";
import {
  begin,
  details,
  open,
  RECORDINGS,
  recordings,
  region,
  selectedCall,
  selectedRow,
  shows,
  tab,
  visit,
} from "./harness";

const { browser, drift, end } = await begin();
const FAULT = "Aten.roll.0.forward";
const GRADIENT = "Parameter.module.attn.qkv.weight.0.forward";
const trail = (page: Page) => page.getByRole("navigation", { name: "Trail" });

/** Runs `look` on the job's page and on its report. */
async function diagnose(paths: string[], look: (page: Page, found: Diagnosis, printed: string) => Promise<void>) {
  const job = drift.run<Diagnosis & { id: number; outputs: string[] }>("diagnose", ...paths, "--html", "report.html");
  const printed = drift.say("status", String(job.id));
  for (const address of [drift.link(job.id), `file://${job.outputs[0]}`])
    await visit(browser, address, (page) => look(page, job, printed));
}

await test("a fault shows its error by token, and the steps show the loss and the gradients that the CLI prints", () =>
  diagnose(recordings, async (page, { suspects }, printed) => {
    await shows(region(page, "Verdict"), FAULT);
    await shows(region(page, "Evidence"), /Compared the sketches of/);
    const tokens = page.getByRole("img", { name: "Error by token" });
    await tokens.locator(".bar").nth(2).hover();
    await shows(page.locator(".tip"), `token 2: ${Math.round(100 * Number(suspects[0]!.token_errors[2]))}%`);
    assert.equal(await tokens.locator(".bar").count(), 8);

    if (!page.url().startsWith("file:")) await tab(page, "Steps");
    const figures = {
      Loss: /Loss: (.* against .*),/,
      "Error of the loss": /Loss: .* off by (.*)\./,
      "Error of the median gradient": /the median is off by (.*?),/,
      "Error of the median weight matrix": /Weights: same/,
    };
    for (const [title, pattern] of Object.entries(figures)) {
      const chart = page.getByRole("img", { name: `${title} by step`, exact: true });
      await chart.hover({ position: { x: 80, y: 50 } });
      await shows(region(page, title).locator(".tip"), `step 0: ${pattern.exec(printed)![1] ?? "0%"}`);
    }
  }));

await test("a wrong gradient leads along recorded edges to the cause, which is marked on each rank and in each step", () =>
  diagnose(recordings, async (page, _, printed) => {
    const select = (place: string) =>
      page.goto(`${page.url().split("?")[0]}${page.url().includes("#") ? "" : "#/"}?${place}`);
    await region(page, "Verdict").waitFor();
    await select(`step=0&rank=1&node=${GRADIENT}`);
    await shows(region(page, "Selected call"), `error ${/worst matrix's by (.*?) /.exec(printed)![1]},`);
    await trail(page).getByRole("button", { name: "more" }).first().click();
    await shows(trail(page), "Distributed.allreduce_");
    assert.doesNotMatch(await trail(page).innerText(), /not recorded/);
    await trail(page).getByRole("link", { name: "Go to the cause" }).click();
    await shows(selectedCall(page), FAULT);
    assert.equal(await page.getByLabel("Rank", { exact: true }).inputValue(), "1");

    await select(`step=1&rank=1&node=${FAULT}`);
    await shows(region(page, "Selected call"), /causeerror \d\d+%/);
  }));

await test("a call that could not be measured is not said to be within rounding", () =>
  visit(browser, drift.link(), async (page) => {
    await open(page, `jobs/${drift.run("diagnose", ...recordings).id}?node=Aten._log_softmax.0.forward`);
    await shows(region(page, "Selected call").locator(".badge"), "not measured");
  }));

await test("the settings that differ and the command for the suspect's tensors are those of the CLI", () => {
  cpSync(join(RECORDINGS, "good"), join(drift.folder, "changed"), { recursive: true });
  const file = join(drift.folder, "changed/step0/rank0/recording.json");
  const head = JSON.parse(readFileSync(file, "utf8")) as { settings: Record<string, string> };
  Object.assign(head.settings, { seed: "7", NCCL_ALGO: "<b>Ring</b>" });
  writeFileSync(file, JSON.stringify(head));
  return diagnose(["-tp", "changed", "-gp", join(RECORDINGS, "bad")], async (page, _, printed) => {
    const rows = region(page, "Settings that differ").locator("tbody tr");
    await rows.first().waitFor();
    assert.deepEqual(await rows.allInnerTexts(), ["seed\t7\t0", "NCCL_ALGO\t<b>Ring</b>\tunset"]);
    assert.equal(await page.locator(".command code").innerText(), /drift record .*/.exec(printed)![0]);
  });
});

await test("a checked run shows each kernel's own error, without a golden run", () =>
  diagnose(["-tp", join(RECORDINGS, "checked")], async (page, { kernels }) => {
    const table = region(page, "The kernels' own errors");
    await shows(region(page, "Verdict"), "Every kernel that was checked is right");
    await table.getByRole("button", { name: `Show all ${kernels.length} kernels` }).click();
    await table.getByRole("button").waitFor({ state: "detached" });
    assert.deepEqual(
      await table.getByRole("rowheader").allInnerTexts(),
      kernels.map(({ op }) => op),
    );
    const coarse = kernels.findIndex(({ error }) => error > 1e-3);
    await shows(table.locator("tbody tr").nth(coarse), `${(100 * kernels[coarse]!.error).toPrecision(2)}%`);
  }));

await test("the graph has the cause and its edges, the table the sketches' errors, and neither mistakes a rank", () => {
  const { id } = drift.run("graph_visualize", ...recordings, "-o", "out");
  drift.run("compare", ...recordings, "-o", "out");
  return visit(browser, drift.link(id), async (page) => {
    await page.getByRole("link", { name: "Show in the graph" }).click();
    await shows(selectedRow(page).and(page.locator(".cause")), FAULT);
    await shows(details(page), /train\.py:28.*made by Aten\._scaled_dot_product/);
    await shows(page.locator(".drawing .box.cause"), "roll");
    await tab(page, "Table");
    await page.locator("tr.current").first().click();
    await shows(page.locator("tr.opened"), "heads.roll");
    assert.equal(await page.getByRole("columnheader").nth(2).innerText(), "SketchRelativeErr");
    await page.getByRole("searchbox").fill(`${GRADIENT}.input.gradient`);
    await shows(page.locator("tr.opens"), /elements-differ.*?\d{2,3}%/);

    // The golden run has one rank, so only the verdict has the target's second.
    await open(page, `jobs/${id}/graph?step=1&rank=1&call=${FAULT}`);
    await page.getByText("The graph has no step 1, rank 1").waitFor();
    await page.getByRole("link", { name: "Show it in the verdict" }).click();
    await shows(selectedCall(page), FAULT);
    await tab(page, "Table");
    await page.getByText("There is no table of step 1, rank 1.").waitFor();
    assert.equal(await page.locator("tr.current").count(), 0);
  });
});

await end();
