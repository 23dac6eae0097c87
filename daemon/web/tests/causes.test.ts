// From a symptom to its cause: the trail, the selection that all views share, and the view over steps.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import type { Page } from "playwright-core";
import {
  begin,
  details,
  example,
  FAULT,
  open,
  REFUSED,
  region,
  row,
  selectedCall,
  selectedRow,
  shows,
  tab,
  visit,
} from "./harness";
import { addSteps, forward, HOSTILE, tensor, writeRank, writeTwoRanks } from "./inputs";

const { browser, drift, end } = await begin();
const inFolder = (name: string) => join(drift.folder, name);
const twoRanks = writeTwoRanks(inFolder("two"));
const trail = (page: Page) => page.getByRole("navigation", { name: "Trail" });
const rankOf = (page: Page) => page.getByLabel("Rank", { exact: true }).inputValue();

await test("the trail leads to the cause on another rank, and is drawn: in the verdict, the report and the graph", async () => {
  const job = drift.run("diagnose", ...twoRanks, "--html", "trail.html");
  drift.run("graph_visualize", ...twoRanks, "-o", "out");
  const symptom = "rank=0&node=Module.layers.0.Block.forward.0";
  const follow = async (page: Page) => {
    await shows(trail(page), /all_reduce.*receives it from rank 1.*all_reduce.*alert/);
    assert.equal(await page.locator(".curve .way circle").count(), 2);
    await trail(page).getByRole("listitem").first().getByRole("link").click();
    await shows(selectedCall(page), "Distributed.all_reduce");
    await page.keyboard.press("c");
    await shows(trail(page), /1 call/);
    assert.equal(await rankOf(page), "1");
    await trail(page).getByRole("link", { name: "Go to the cause" }).click();
    await shows(selectedCall(page), HOSTILE);
  };
  await visit(browser, `file://${job.outputs[0]}#/?${symptom}`, follow);
  await visit(browser, `${drift.link(job.id)}&${symptom}`, async (page) => {
    await follow(page);
    await open(page, `jobs/${job.id}/graph?${symptom}`);
    await trail(page).getByRole("link", { name: "Go to the cause" }).click();
    await shows(selectedRow(page), HOSTILE);
    assert.equal(await rankOf(page), "1");
  });
});

await test("a call keeps its selection, step and rank in Verdict, Graph and Table, where each row has a stack", () => {
  const { id } = drift.run("graph_visualize", ...example, "-o", "out");
  drift.run("compare", ...example, "-o", "out");
  const call = "Torch.matmul.1.backward";
  return visit(browser, `${drift.link(id)}&step=1&node=${call}`, async (page) => {
    await shows(selectedCall(page), call);
    await tab(page, "Graph");
    await shows(details(page).locator("h2"), call);
    assert.equal(await page.getByLabel("Step", { exact: true }).inputValue(), "1");
    await tab(page, "Table");
    await shows(page.locator("tr.current"), call);
    assert.match(await page.getByLabel("File").inputValue(), /step1/);
    await page.locator("tr.current").last().click();
    await shows(page.locator("tr.opened"), "train.py");

    await page.getByRole("searchbox").fill("softmax.0.forward.output");
    await shows(page.getByRole("status", { name: "Rows" }), "1–1 of 1");
    await page.locator("tr.opens").click();
    await shows(page.locator("tr.opened"), "train.py");
    await tab(page, "Verdict");
    await shows(selectedCall(page), "Functional.softmax.0.forward");
    assert.equal(await page.getByLabel("Step", { exact: true }).inputValue(), "1");
  });
});

await test("a rank that lacks the selected call is no error", () => {
  const { id } = drift.run("graph_visualize", ...twoRanks, "-o", "out");
  const work = async (page: Page) => {
    await shows(region(page, "Selected call"), "There is no Torch.absent.0.forward");
    await tab(page, "Graph");
    await page.getByText("Not in step 0, rank 1").waitFor();
    assert.equal(await page.getByRole("alert").count(), 0);
  };
  return visit(browser, `${drift.link(id)}&node=Torch.absent.0.forward`, work, REFUSED);
});

await test("a merged graph has causes and dataflow, and its calls are those of their own ranks", () => {
  const layouts = "--rank_size 2 2 --tp 2 2 --pp 1 1".split(" ");
  const { id } = drift.run("graph_visualize", ...twoRanks, ...layouts, "-o", "out");
  return visit(browser, drift.link(id), async (page) => {
    await shows(selectedCall(page), HOSTILE);
    await page.getByRole("link", { name: "Show in the graph" }).click();
    await shows(selectedRow(page).and(page.locator(".cause")), HOSTILE);
    await page.locator(".drawing .box.cause").waitFor();
    assert.ok((await page.locator(".drawing .edge").count()) > 0);
    assert.equal(await rankOf(page), "0");
    await tab(page, "Verdict");
    await shows(selectedCall(page), HOSTILE);
    assert.equal(await rankOf(page), "1");
  });
});

await test("the verdict names the layout of its runs", () =>
  visit(browser, drift.link(drift.run("diagnose", ...twoRanks).id), (page) =>
    shows(region(page, "Outcomes"), /LayoutBoth runs: 2 /),
  ));

await test("a collective on the default group leads to its other rank", () => {
  const dumps = writeTwoRanks(inFolder("default"), { onDefaultGroup: true });
  const [file] = drift.run("graph_visualize", ...dumps, "-o", "out").outputs;
  return visit(browser, `${drift.link(file!)}&node=Distributed.all_reduce.0.forward`, async (page) => {
    await details(page).getByRole("link", { name: "rank 1" }).click();
    await details(page).getByRole("link", { name: "rank 0" }).waitFor();
  });
});

await test("search finds a row's name as the CLI prints it, in any script's case", () => {
  const names = ["Module.Größe.Слой.Linear.forward.0", "Module.a\tb.Linear.forward.0", "Module.c.Linear.forward.0"];
  writeRank(
    inFolder("names"),
    names.map((name, index) => ({ name, parent: null, op: forward(tensor(index), tensor(index + 1)) })),
  );
  const [file] = drift.run("graph_visualize", "-tp", "names", "-o", "out").outputs;
  return visit(browser, drift.link(file!), async (page) => {
    for (const [words, found] of [
      ["СЛОЙ GRÖßE", "Слой"],
      ["Module.a\\x09b.Linear.forward.0.input.0", "b.Linear"],
      [`${names[2]}.output.0  step 0, rank 0`, "c.Linear"],
    ]) {
      await page.getByRole("searchbox").fill(words!);
      await shows(selectedRow(page), found!);
      await shows(page.getByRole("status", { name: "Hits" }), "1 of 1");
    }
  });
});

await test("a large graph is painted from a part of it, before it is read whole", () => {
  const calls = Array.from({ length: 50_000 }, (_, index) => ({
    name: index % 100 === 99 ? `Module.m.M.forward.${Math.floor(index / 100)}` : `Torch.add.${index}.forward`,
    parent: index % 100 === 99 ? null : `Module.m.M.forward.${Math.floor(index / 100)}`,
    op: {},
  }));
  writeRank(inFolder("large"), calls);
  const [file] = drift.run("graph_visualize", "-tp", "large", "-o", "out").outputs;
  return visit(browser, drift.link(), async (page) => {
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    await page.route(/graph\/(?!.*quick=true)/, (route) => released.then(() => route.continue()));
    await open(page, `file?path=${file}&node=Torch.add.31007.forward`);
    await shows(selectedRow(page), "Torch.add.31007.forward");
    await row(page, "Module.m.M.forward.311").click();
    await row(page, "Torch.add.31100.forward").waitFor();
    await page.getByText("Counting…").waitFor();
    release();
    await shows(page.getByLabel("Filter"), "All nodes (50,000)");
    await shows(selectedRow(page), "Module.m.M.forward.311");
  });
});

await test("2,000 steps show where the runs part, and lead to that step's call", () => {
  addSteps(inFolder("long-g"), 0, 1999);
  addSteps(inFolder("long-t"), 0, 1233);
  addSteps(inFolder("long-t"), 1234, 1999, "target");
  return visit(browser, drift.link(drift.run("diagnose", "-tp", "long-t", "-gp", "long-g").id), async (page) => {
    await tab(page, "Steps");
    await shows(region(page, "Verdict"), "The runs part at step 1234");
    for (const figure of [
      "Loss",
      "Error of the loss",
      "Error of the median gradient",
      "Error of the median weight matrix",
    ]) {
      const line = page.getByRole("img", { name: `${figure} by step`, exact: true }).locator(".measured");
      assert.equal((await line.getAttribute("d"))!.split("L").length, 500);
    }
    assert.equal(await page.locator("line.parting").count(), 4);
    await page.goto(`${page.url()}?first=1233&last=1234`);
    await page.getByRole("button", { name: "Zoom out" }).waitFor();
    await shows(page.locator(".step-heat"), /1,233\s*1,234/);
    await page.locator(".step-heat .shade-cause").click();
    await shows(selectedCall(page), FAULT);
    assert.equal(await page.getByLabel("Step", { exact: true }).inputValue(), "1234");
  });
});

await test("the steps are live under --follow, up to the one that diverges", () => {
  addSteps(inFolder("live-g"), 0, 5);
  addSteps(inFolder("live-t"), 0, 1);
  const { id } = drift.run("diagnose", "-tp", "live-t", "-gp", "live-g", "--follow", "--detach");
  const work = async (page: Page) => {
    const points = page.getByRole("img", { name: "Loss by step", exact: true }).locator("circle");
    await shows(region(page, "Verdict"), "2 steps judged");
    addSteps(inFolder("live-t"), 2, 3);
    await points.nth(3).waitFor();
    await tab(page, "Steps");
    addSteps(inFolder("live-t"), 4, 4, "target");
    await shows(region(page, "Verdict"), "The runs part at step 4");
    await points.nth(4).waitFor();
  };
  return visit(browser, drift.link(id), work, REFUSED);
});

await end();
