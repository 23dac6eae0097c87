// The dashboard in Chromium, against the real daemon. `make test-browser` runs it from the top folder.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import type { Page } from "playwright-core";
import {
  begin,
  details,
  downloaded,
  example,
  EXAMPLES,
  FAULT,
  REFUSED,
  row,
  selectedRow,
  shows,
  tab,
  visit,
} from "./harness";
import { HOSTILE, writeBenchmark, writeLongRun, writeRank, writeTwoRanks } from "./inputs";

const { browser, drift, end } = await begin();
const twoRanks = writeTwoRanks(join(drift.folder, "two"));
const graphOf = (dumps: string[]) => drift.run("graph_visualize", ...dumps, "-o", "out");

await test("a link signs in once, and signing out ends the session", async () => {
  const link = drift.link();
  await visit(browser, link, async (page) => {
    await page.getByText("No jobs yet").waitFor();
    assert.doesNotMatch(page.url(), /code=/);
    await page.reload();
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByText("You have signed out.").waitFor();
  });
  await visit(browser, link, (page) => page.getByText("This link has been used, or has expired.").waitFor(), REFUSED);
});

await test("a job from the form lands on the planted fault, in the verdict and in the graph", () =>
  visit(browser, drift.link(), async (page) => {
    await page.getByRole("link", { name: "New job" }).click();
    await page.getByLabel("Target -tp").fill(join(EXAMPLES, "target"));
    await page.getByLabel("Golden -gp").fill(join(EXAMPLES, "golden"));
    await page.getByRole("button", { name: "Submit" }).click();
    await shows(page.getByRole("region", { name: "Verdict" }), FAULT);
    await shows(page.getByRole("region", { name: "Verdict" }), /train\.py:26.*self\.scale/);
    assert.equal(readdirSync(join(drift.folder, "output")).length, 1, "relative paths start where the link was made");

    const selected = page.getByRole("status", { name: "Selected call" });
    await page
      .getByRole("button", { name: /^head, step 1/ })
      .first()
      .click();
    await shows(selected, /linear\.3\.forward|head\.Linear\.forward/);
    await page.locator(".curve path.cause").first().click({ force: true });
    await shows(selected, FAULT);
    await page.keyboard.press("ArrowRight");
    await shows(selected, "Functional.softmax.0.forward");
    await page.keyboard.press("ArrowLeft");
    await shows(selected, FAULT);

    await page.getByRole("link", { name: "Show in the graph" }).click();
    await shows(selectedRow(page), new RegExp(`${FAULT}.*cause`));
    await shows(page.locator(".row.inherits"), "Functional.softmax.0.forward");
    assert.equal(await page.locator(".row.cause").count(), 1);
    await shows(details(page).locator(".value").first(), /input\.1.*1\.0.*0\.25/);
    await shows(page.locator(".drawing .box.cause"), "__mul__");
    assert.ok((await page.locator(".drawing .edge").count()) >= 4);
    await details(page).getByRole("link", { name: "Torch.matmul.0.forward" }).click();
    await shows(selectedRow(page), "Torch.matmul.0.forward");
    await page.reload();
    await shows(selectedRow(page), "Torch.matmul.0.forward");
    await page.getByRole("button", { name: "msprobe's colours" }).click();
    await shows(page.locator(".row.msprobe-error"), FAULT);
    assert.equal(drift.run<{ jobs: [] }>("jobs").jobs.length, 2, "the diagnosis is made once");
  }));

await test("search, filters and keys move through the tree", () =>
  visit(browser, drift.link(graphOf(example).id), async (page) => {
    await tab(page, "Graph");
    await shows(selectedRow(page), FAULT);
    await page.keyboard.press("/");
    await page.keyboard.type("LINEAR head");
    await shows(selectedRow(page), "Module.head.Linear.forward.0");
    await shows(page.getByRole("status", { name: "Hits" }), "1 of 3");
    await shows(page.getByLabel("Filter"), "All nodes (3)");
    await page.keyboard.press("Shift+Enter");
    await shows(selectedRow(page), "Module.head.Linear.backward.0");
    await page.getByRole("searchbox").fill("");
    await page.getByLabel("Filter").selectOption("error");
    await shows(selectedRow(page), FAULT);
    await page.getByRole("button", { name: "Next" }).click();
    await shows(selectedRow(page), "Torch.matmul.1.backward");
    await page.getByRole("tree").focus();
    await page.keyboard.press("ArrowLeft");
    await shows(selectedRow(page), "Module.block.attn.Attention.backward.0");
    await page.keyboard.press("ArrowLeft");
    await row(page, "Torch.matmul.1.backward").waitFor({ state: "detached" });
  }));

await test("a collective leads to its other rank, and a hostile name stays text", () =>
  visit(browser, drift.link(graphOf(twoRanks).id), async (page) => {
    await shows(page.getByRole("region", { name: "Verdict" }), HOSTILE);
    await tab(page, "Graph");
    await shows(selectedRow(page), HOSTILE);
    assert.equal(await page.getByLabel("Rank", { exact: true }).inputValue(), "1");
    await row(page, "Distributed.all_reduce").click();
    await details(page).locator(".chip", { hasText: "rank 0" }).click();
    await details(page).locator(".chip", { hasText: "rank 1" }).waitFor();
    assert.equal(await page.getByLabel("Rank", { exact: true }).inputValue(), "0");
    await shows(selectedRow(page), "Distributed.all_reduce.0.forward");
    assert.equal(await page.locator("img, body script").count(), 0);
  }));

await test("in a bare vis.db, nodes are matched by hand, exported and unmatched", () =>
  visit(browser, drift.link(graphOf(twoRanks).outputs[0]!), async (page) => {
    await page.getByLabel("Filter").selectOption("unmatched");
    await shows(page.getByRole("status", { name: "Hits" }), "1 of 4");
    await row(page, "Module.head.Linear").click();
    await page.getByRole("button", { name: "Match with Module.output.Linear.forward.0" }).click();
    await shows(selectedRow(page), /head\.Linear.*output\.Linear.*matched by hand/);
    await shows(page.getByRole("status", { name: "Hits" }), "None");
    await shows(details(page), /off by.*50%/);
    assert.match(
      await downloaded(page, "Export matches"),
      /head\.Linear\.forward\.0\.output\.0"?: "?Module\.output\.Linear\.forward\.0\.output\.0/,
    );
    await page.getByRole("button", { name: "Unmatch" }).click();
    await shows(row(page, "Module.output.Linear"), "golden only");
  }));

await test("a level of many calls opens around the node, and grows on request", () => {
  const run = writeLongRun(join(drift.folder, "flat"), 1, 1000);
  return visit(browser, `${drift.link(graphOf(["-tp", run]).outputs[0]!)}&node=Torch.add.700.forward`, async (page) => {
    await shows(selectedRow(page), "Torch.add.700.forward");
    assert.equal(await page.getByRole("treeitem").count(), 101);
    await page.getByRole("button", { name: "Show later calls (250)" }).click();
    await row(page, "Torch.add.849.forward").waitFor();
  });
});

await test("a selected row is scrolled into view among rows of several lines", () => {
  const calls = Array.from({ length: 90 }, (_, index) => `Torch.${"long_name.".repeat(20)}add.${index}.forward`);
  writeRank(
    join(drift.folder, "tall"),
    calls.map((name) => ({ name, parent: null, op: {} })),
  );
  return visit(browser, `${drift.link(graphOf(["-tp", "tall"]).outputs[0]!)}&node=${calls[80]}`, async (page) => {
    await details(page).waitFor();
    await selectedRow(page).waitFor();
    await page.waitForTimeout(500);
    const { y, height } = (await selectedRow(page).boundingBox())!;
    assert.ok(y > 0 && y + height < page.viewportSize()!.height, `it is at ${y} px`);
  });
});

await test("the table sorts, filters and downloads", () =>
  visit(browser, drift.link(drift.run("compare", ...example, "-o", "out").id), async (page) => {
    await tab(page, "Table");
    await page.getByRole("button", { name: "Max diff" }).click();
    await shows(page.locator("tbody tr").first(), /Tensor\.__mul__\.0\.forward\.output|softmax\.0\.forward\.input/);
    await page.getByRole("button", { name: /^Errors/ }).click();
    await page.getByRole("searchbox").fill("forward.input");
    await shows(page.getByRole("status", { name: "Rows" }), "1–1 of 1");
    const lines = (await downloaded(page, "Download CSV")).trim().split("\n");
    assert.deepEqual(
      lines.map((line) => line.split(",")[0]),
      ["NPU Name", `${FAULT}.input.1`],
    );
  }));

await test("the table opens on the first suspect's rank", () => {
  const steps = twoRanks.map((word, index) => (index % 2 ? join(word, "step0") : word));
  return visit(browser, drift.link(drift.run("compare", ...steps, "-o", "ranks").id), async (page) => {
    await shows(page.getByRole("region", { name: "Verdict" }), HOSTILE);
    await tab(page, "Table");
    assert.match(await page.getByLabel("File").inputValue(), /rank1/);
  });
});

await test("a survey that stays missing is made again once, and not for ever", () => {
  const { id } = graphOf(example);
  const work = async (page: Page) => {
    await page.route(/api\/v1\/survey\?/, (route) => route.fulfill({ status: 404, json: { error: "it is gone" } }));
    // The answer comes when the job has ended.
    await page.route(/\/diagnosis$/, async (route) => {
      const made = (await (await route.fetch()).json()) as { id: number };
      drift.run("wait", String(made.id));
      await route.fulfill({ response: await route.fetch() });
    });
    await page.goto(drift.link(id));
    await shows(page.getByRole("alert"), /it is gone/i);
    assert.equal(drift.run<{ jobs: { id: number }[] }>("jobs").jobs.filter((job) => job.id > id).length, 1);
  };
  return visit(
    browser,
    drift.link(),
    (page) =>
      page
        .getByRole("link", { name: "New job" })
        .waitFor()
        .then(() => work(page)),
    REFUSED,
  );
});

await test("a running job shows a cell for each rank, and can be cancelled and run again", () => {
  const run = writeLongRun(join(drift.folder, "long"), 500, 8000);
  return visit(browser, drift.link(), async (page) => {
    await page.getByRole("heading", { name: "Jobs" }).waitFor();
    const { id } = drift.run("diagnose", "-tp", run, "-gp", run, "--detach");
    await page.getByRole("link", { name: `${id} diagnose` }).click();
    const cells = page.getByRole("list", { name: "Progress of each rank" });
    await cells.getByTitle(/rank 2: done/).waitFor();
    assert.equal(await cells.getByRole("listitem").count(), 500);
    for (const button of ["Cancel", "Run again", "Cancel"]) await page.getByRole("button", { name: button }).click();
    await shows(page.locator(".subject"), new RegExp(`${id + 1} diagnose.*Cancelled`));
  });
});

await test("a file that is no vis.db, and a job that failed, say what is wrong", () => {
  writeFileSync(join(drift.folder, "notes.vis.db"), "These are notes, and no database of any kind.");
  const work = async (page: Page) => {
    await shows(page.getByRole("alert"), "notes.vis.db is not a vis.db");
    await page.goto(drift.link(drift.run("compare", "-tp", "absent", "-gp", "absent", "-o", "out", "--detach").id));
    await shows(page.getByRole("alert"), /absent.*No such file/);
  };
  return visit(browser, drift.link("notes.vis.db"), work, REFUSED);
});

await test("an inconclusive diagnosis is no match, on its page, in the list and in its report", async () => {
  const once = ["-tp", join(EXAMPLES, "golden"), "-gp", join(EXAMPLES, "golden")];
  const job = drift.run("diagnose", ...once, "--html", "once.html");
  const saysWhy = (page: Page) =>
    shows(page.getByRole("region", { name: "Verdict" }), /^inconclusive.*one and the same/s);
  await visit(browser, `file://${job.outputs[0]}`, saysWhy);
  await visit(browser, drift.link(job.id), async (page) => {
    await saysWhy(page);
    await page.getByRole("link", { name: "Jobs" }).first().click();
    await shows(page.locator(".jobs .badge"), "inconclusive");
  });
});

await test("the report is one file that needs no daemon", () => {
  drift.run("topo", "default", "--devices", "2", "-o", "pair.json");
  const [report] = drift.run("diagnose", ...twoRanks, "--cluster", "pair.json", "--html", "report.html").outputs;
  assert.doesNotMatch(readFileSync(report!, "utf8"), /pair\.json/);
  return visit(browser, `file://${report}`, async (page) => {
    await shows(page.getByRole("region", { name: "Verdict" }), HOSTILE);
    await shows(page.getByRole("region", { name: "Verdict" }), "y = f(x) # </script><b>");
    await shows(page.getByRole("region", { name: "Verdict" }), "device 1");
    await page.getByRole("button", { name: /^layers\.0, rank 0/ }).click();
    await shows(page.getByRole("status", { name: "Selected call" }), "Distributed.all_reduce.0.forward");
  });
});

await test("a benchmark is drawn with its baseline and bound, and a history with its trend", () => {
  const [good, slow] = [1, 1.5].map((slowdown) =>
    writeBenchmark(join(drift.folder, `${slowdown}.jsonl`), slowdown),
  ) as [string, string];
  const check = (file: string, label: string) =>
    drift.run(
      "perf-check",
      "--perf-file",
      file,
      "--history",
      "nightly",
      "--record",
      "--label",
      label,
      "--cluster",
      "cluster.json",
    );
  drift.run("topo", "default", "--devices", "8", "-o", "cluster.json");
  for (const label of ["a1", "b2", "c3"]) check(good, label);
  check(slow, "d4");
  return visit(browser, drift.link(), async (page) => {
    await shows(page.locator(".tally .error"), "Errors in 1 of 9");
    await page.getByRole("link", { name: "perf-check" }).first().click();
    await page.getByRole("heading", { name: "FAIL" }).waitFor();
    for (const name of ["Time against size", "Bandwidth against size"]) {
      const chart = page.getByRole("img", { name });
      for (const line of ["measured", "baseline", "bound"])
        assert.equal((await chart.locator(`.${line}`).getAttribute("d"))?.split("L").length, 9);
      assert.equal(await chart.locator(".cause").count(), 1);
    }
    await shows(page.getByRole("row"), /64 MiB.*\+50\.0%.*slower/);
    await page.getByRole("link", { name: "nightly" }).click();
    await shows(page.getByRole("row"), /64 MiB.*slower since d4/);
    await shows(page.getByRole("img", { name: "Trend" }), /a1.*d4/);
  });
});

await test("only the missing benchmarks of a job size that ran are failures", () => {
  const result = writeBenchmark(join(drift.folder, "ran.jsonl"), 1);
  const ran = readFileSync(result, "utf8");
  const baseline = join(drift.folder, "wanted.jsonl");
  writeFileSync(baseline, ran + ran.replace(/allreduce/g, "alltoall") + ran.replace(/"ranks":8/g, '"ranks":16'));
  drift.run("perf-check", "--perf-file", result, "--baseline-file", baseline);
  return visit(browser, drift.link(), async (page) => {
    await page.getByRole("link", { name: "perf-check" }).first().click();
    await page.getByRole("heading", { name: "FAIL" }).waitFor();
    assert.deepEqual(await page.getByLabel("Benchmark").locator("option").allTextContents(), [
      "allreduce · 8 ranks",
      "allreduce · 16 ranks, 8 a node",
      "alltoall · 8 ranks (9 failures)",
    ]);
  });
});

await test("the cluster is drawn as hosts and links, with the suspect rank marked", () => {
  drift.run("topo", "default", "--devices", "4", "-o", "four.json");
  return visit(browser, drift.link(drift.run("diagnose", ...twoRanks, "--cluster", "four.json").id), async (page) => {
    await shows(page.getByRole("region", { name: "Verdict" }), "device 1");
    await tab(page, "Cluster");
    await page.getByRole("table", { name: "Links within" }).waitFor();
    assert.deepEqual(await page.locator(".hosts .suspect").allTextContents(), ["1"]);
    assert.equal(await page.locator(".matrix td.link").count(), 12);
    assert.equal(await page.locator(".matrix td.suspect").count(), 6);

    await page.getByRole("link", { name: "Change…" }).click();
    const [submitted] = await Promise.all([
      page.waitForRequest((request) => request.method() === "POST"),
      page.getByRole("button", { name: "Submit" }).click(),
    ]);
    assert.match(submitted.postData()!, /"cluster_path":"four.json"/);
  });
});

await test("the cluster view clears no rank that a diagnosis has not compared", () => {
  drift.run("topo", "default", "--devices", "4", "-o", "four.json");
  const job = drift.run("diagnose", "-tp", join(drift.folder, "two/golden"), "--cluster", "four.json");
  return visit(browser, drift.link(job.id), async (page) => {
    await tab(page, "Cluster");
    await shows(page.getByRole("region", { name: "Conclusion" }), "covers only 2 of the 4 ranks");
  });
});

await test("the page says that the daemon has stopped, and goes on when it is back", () => {
  const work = async (page: Page) => {
    await shows(page.getByRole("region", { name: "Verdict" }), FAULT);
    drift.run("daemon", "stop");
    await shows(page.getByRole("alert"), "The daemon has stopped");
    await tab(page, "Graph");
    drift.run("jobs");
    await shows(selectedRow(page), FAULT);
    assert.equal(await page.getByRole("alert").count(), 0);
  };
  return visit(browser, drift.link(graphOf(example).id), work, REFUSED);
});

await test("the token is not sent to another program that takes the port meanwhile", () => {
  const seen: (string | undefined)[] = [];
  const other = createServer((request, response) => {
    seen.push(request.headers.authorization);
    response.end('{"proof": "guessed"}');
  });
  const work = async (page: Page) => {
    await page.getByRole("link", { name: "New job" }).waitFor();
    drift.run("daemon", "stop");
    other.listen(Number(new URL(page.url()).port), "127.0.0.1");
    await page.getByText("does not know your session").waitFor();
    assert.deepEqual(seen, [undefined]);
  };
  return visit(browser, drift.link(), work, REFUSED).finally(() => other.close());
});

await end();
