// A job's pages show what that job found, whatever has happened since, and in the words of the CLI.
import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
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
  open,
  REFUSED,
  region,
  row,
  selectedCall,
  selectedRow,
  shows,
  submitted,
  tab,
  visit,
} from "./harness";
import { addSteps, forward, tensor, writeBenchmark, writeLongRun, writeRank, writeTwoRanks } from "./inputs";

const { browser, drift, end } = await begin();
const inFolder = (...names: string[]) => join(drift.folder, ...names);
const twoRanks = writeTwoRanks(inFolder("two"));

/** A faulty run, and a way to put a healthy one in its place. */
function faultyRun(name: string) {
  cpSync(join(EXAMPLES, "target"), inFolder(name), { recursive: true });
  const heal = () => {
    rmSync(inFolder(name), { recursive: true });
    cpSync(join(EXAMPLES, "golden"), inFolder(name), { recursive: true, preserveTimestamps: true });
  };
  return { dumps: ["-tp", name, "-gp", join(EXAMPLES, "golden")], heal };
}

await test("a diagnosis keeps its verdict and its curve when its dumps are overwritten", () => {
  const { dumps, heal } = faultyRun("overwritten");
  const [job, table] = [drift.run("diagnose", ...dumps), drift.run("compare", ...dumps, "-o", "old")];
  heal();
  const later = drift.run("diagnose", ...dumps);
  const work = async (page: Page) => {
    await shows(region(page, "Verdict"), FAULT);
    await page.locator(".curve path.cause").waitFor();
    await tab(page, "Table");
    await shows(page.locator(".origin"), `From job ${table.id}`);
    assert.equal(drift.run<{ jobs: [] }>("jobs").jobs.length, 3, "the job kept its own curve");

    await open(page, `jobs/${later.id}/table`);
    await page.getByText("No table of these dumps yet").waitFor();
    await open(page, `jobs/${table.id}/verdict`);
    await shows(page.getByRole("alert"), "have changed or gone since it ran");
    assert.equal(await region(page, "Verdict").count(), 0);

    rmSync(job.kept.survey_path);
    await open(page, `jobs/${job.id}`);
    await shows(page.getByRole("alert"), "have changed or gone since it ran");
    await shows(region(page, "Verdict"), FAULT);
  };
  return visit(browser, drift.link(job.id), work, REFUSED);
});

await test("a curve that has gone is made again from unchanged dumps", () => {
  const job = drift.run("diagnose", ...example);
  rmSync(job.kept.survey_path);
  return visit(browser, drift.link(job.id), (page) => shows(selectedCall(page), FAULT), REFUSED);
});

await test("the cluster is the one that the job ran on, and nothing is concluded before a diagnosis", () => {
  drift.run("topo", "default", "--devices", "2", "-o", "hosts.json");
  const text = readFileSync(inFolder("hosts.json"), "utf8");
  const name = (host: string) =>
    writeFileSync(inFolder("hosts.json"), text.replace(/("hostname": *)"[^"]*"/, `$1"${host}"`));
  name("alpha");
  const [own, compared] = [["diagnose"], ["compare", "-o", "placed"]].map(
    (command) => drift.run(...command, ...twoRanks, "--cluster", "hosts.json").id,
  );
  name("omega");
  return visit(browser, drift.link(), async (page) => {
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    await page.route("**/diagnosis", (route) => released.then(() => route.continue()));
    await open(page, `jobs/${compared}/cluster`);
    await shows(page.locator(".hosts"), "alpha");
    await shows(region(page, "Conclusion"), "No conclusion yet");
    assert.equal(await page.locator(".hosts .suspect").count(), 0);
    release();
    for (const id of [compared, own]) {
      await open(page, `jobs/${id}/cluster`);
      await shows(page.locator(".subject h1"), String(id));
      await shows(region(page, "Conclusion"), "Rank 1 is on alpha");
      assert.doesNotMatch(await page.locator("main").innerText(), /omega/);
    }
  });
});

await test("a run on its own is said to have no golden run, and gets no empty chart", () =>
  visit(browser, drift.link(drift.run("diagnose", "-tp", join(EXAMPLES, "golden")).id), async (page) => {
    await shows(region(page, "Verdict"), /^no golden run No NaN or infinity/);
    assert.equal(await page.locator(".curve").count(), 0);
    await open(page, "jobs");
    await shows(page.getByRole("row").nth(1), "no golden run");
    assert.doesNotMatch(await page.getByRole("row").nth(1).innerText(), /match/);
  }));

await test("the list, the page and the report say what the CLI says, warnings included", async () => {
  addSteps(inFolder("short"), 0, 1);
  addSteps(inFolder("whole"), 0, 2);
  const job = drift.run("diagnose", "-tp", "short", "-gp", "whole", "--html", "short.html");
  const printed = drift.say("status", String(job.id)).split("\n");
  const [meaning, extent] = [
    printed[0]!.replace("inconclusive: ", ""),
    printed.find((line) => line.startsWith("Compared"))!,
  ];
  const saysAll = async (page: Page) => {
    await shows(region(page, "Verdict"), meaning);
    await shows(region(page, "Verdict").locator(".message"), /warning.*step2/);
    await shows(region(page, "Evidence"), extent);
    for (const outcome of printed.filter((line) => /^(Loss|Gradients): /.test(line)))
      await shows(region(page, "Outcomes"), outcome.replace(": ", ""));
    assert.ok((await region(page, "Outcomes").locator(".card").count()) >= 2);
  };
  await visit(browser, `file://${job.outputs[0]}`, saysAll);
  await visit(browser, drift.link(job.id), async (page) => {
    await saysAll(page);
    const graph = drift.run("graph_visualize", ...twoRanks, "-o", "out");
    const tally = /(Errors|Warnings) in .*/.exec(drift.say("status", String(graph.id)))![0];
    await open(page, "jobs");
    await page.reload();
    await shows(page.getByRole("row"), `${tally} 4 unmatched`);
    await shows(page.getByRole("row"), /short.*inconclusive1 warning/);
  });
});

await test("a call has one error, also where its finding is in an input", () => {
  for (const [side, scale] of [
    ["in-t", 1.05],
    ["in-g", 1],
  ] as const) {
    writeRank(inFolder(side), [
      { name: "Torch.relu.0.forward", parent: null, op: forward(tensor(1), tensor(2)) },
      { name: "Torch.exp.0.forward", parent: null, op: forward(tensor(20, scale), tensor(30, scale ** 4)) },
    ]);
  }
  const job = drift.run("diagnose", "-tp", "in-t", "-gp", "in-g");
  const stated = /an error of ([\d.]+%)/.exec(drift.say("status", String(job.id)))![1];
  return visit(browser, drift.link(job.id), async (page) => {
    await shows(region(page, "Selected call"), `error ${stated},`);
    await page.getByRole("button", { name: `${stated} at Torch.exp` }).waitFor();
  });
});

await test("a fault that was accepted is not said to be within rounding", () => {
  writeFileSync(inFolder("accepted.yaml"), `- op: "${FAULT}"\n`);
  const { id } = drift.run("diagnose", ...example, "--accept", "accepted.yaml");
  return visit(browser, `${drift.link(id)}&node=${FAULT}`, (page) =>
    shows(region(page, "Selected call").locator(".badge"), "off, but no fault"),
  );
});

await test("a history shows a check that crashed, was wrong or was inefficient, and no other history by that name", () => {
  drift.run("topo", "default", "--devices", "8", "-o", "cluster.json");
  const log = (wrong: number, end: string) =>
    "# nThread 1 nGpus 1 minBytes 1024 maxBytes 1024\n" +
    "#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong\n" +
    `        1024           256     float     sum      -1    20.00    0.05    0.09      ${wrong}    20.00    0.05    0.09      0\n${end}`;
  const ending = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 0.09\n";
  const record = (history: string, file: string, ...flags: string[]) =>
    drift.run("perf-check", "--perf-file", file, "--history", history, "--record", ...flags);
  for (const [history, text] of [
    ["wrong", log(5, ending)],
    ["incomplete", log(0, "")],
  ] as const) {
    for (const content of [log(0, ending), text]) {
      writeFileSync(inFolder("run.log"), content);
      record(history, "run.log", "--name", "allreduce", "--ranks", "8");
    }
  }
  record("inefficient", writeBenchmark(inFolder("run.jsonl"), 1), "--cluster", "cluster.json", "--min-efficiency", "5");
  return visit(browser, drift.link(), async (page) => {
    for (const name of ["inefficient", "incomplete", "wrong"]) {
      await open(page, `histories?name=${name}`);
      await shows(page.getByRole("table", { name: "Sizes" }).locator(".badge.cause"), name);
      await shows(region(page, "Latest check"), "FAIL");
    }
    assert.doesNotMatch(await page.getByRole("table", { name: "Sizes" }).innerText(), /\bok\b/);
    await open(page, "histories?name=absent");
    await page.getByText("There is no history named absent").waitFor();

    await open(page, "jobs");
    await page.getByRole("link", { name: "perf-check" }).nth(1).click();
    const baseline = page.getByRole("img", { name: "Time against size" }).locator(".baseline");
    assert.ok((await baseline.boundingBox())!.width > 20, "a series of one size shows its baseline");
  });
});

await test("matches by hand are exported for all ranks, and one that was undone hides nothing", () => {
  const [file] = drift.run("graph_visualize", ...twoRanks, "-o", "matched").outputs;
  const match = async (page: Page) => {
    await row(page, "Module.head.Linear").click();
    await page.getByRole("button", { name: "Match with Module.output.Linear.forward.0" }).click();
    await shows(selectedRow(page), "matched by hand");
  };
  return visit(browser, `${drift.link(file!)}&rank=1`, async (page) => {
    await match(page);
    await page.getByLabel("Rank", { exact: true }).selectOption("0");
    await shows(selectedRow(page), "target only");
    await row(page, "Module.layers.0.Block").click();
    await page.getByRole("button", { name: "Unmatch" }).click();
    await shows(selectedRow(page), "target only");
    const mapping = await downloaded(page, "Export matches");
    assert.match(mapping, /head\.Linear\.forward\.0\.output\.0"?: "?Module\.output/);
    assert.doesNotMatch(mapping, /N\/A|layers/);

    writeFileSync(inFolder("matches.yaml"), mapping);
    const rank = twoRanks.map((word, index) => (index % 2 ? join(word, "step0/rank1") : word));
    const [first, again] = [[], ["-dm", "matches.yaml"]].map((flags, index) =>
      readFileSync(drift.run("compare", ...rank, ...flags, "-o", `mapped${index}`).outputs[0]!, "utf8")
        .split("\n")
        .filter((line) => !line.startsWith("Module.head.")),
    );
    assert.match(first!.join("\n"), /^Module\.layers[^,]*output\.0,Module\.layers.*,50\.0%,/m);
    assert.deepEqual(again, first);

    await page.getByLabel("Rank", { exact: true }).selectOption("1");
    await row(page, "Module.head.Linear").click();
    await page.getByRole("button", { name: "Unmatch" }).click();
    await page.getByRole("button", { name: "Export matches" }).waitFor({ state: "detached" });
  });
});

await test("the mark of a collection follows a match inside it", () => {
  for (const [side, api, scale] of [
    ["apis-t", "sin", 9],
    ["apis-g", "cos", 1],
  ] as const) {
    writeRank(inFolder(side), [
      { name: "Torch.relu.0.forward", parent: null, op: forward(tensor(1), tensor(2)) },
      { name: `Torch.${api}.0.forward`, parent: null, op: forward(tensor(2), { ...tensor(3), shape: [scale, 1024] }) },
      { name: "Module.m.M.forward.0", parent: null, op: forward(tensor(4), tensor(5)) },
    ]);
  }
  const [file] = drift.run("graph_visualize", "-tp", "apis-t", "-gp", "apis-g", "-o", "apis").outputs;
  return visit(browser, `${drift.link(file!)}&node=Torch.sin.0.forward`, async (page) => {
    await details(page).getByRole("button", { name: "Match with Torch.cos" }).click();
    await shows(row(page, "Apis_Between").locator(".badge"), "error");
    await page.getByRole("button", { name: "Unmatch" }).click();
    await shows(row(page, "Apis_Between").locator(".badge"), "warning");
  });
});

await test("Change… sends only what its form shows, and neither it nor Run again replaces a verdict", () => {
  writeFileSync(inFolder("known.yaml"), "[]");
  const layouts = "--rank_size 2 2 --tp 2 2 --pp 1 1".split(" ");
  const job = drift.run("diagnose", ...twoRanks, ...layouts, "--accept", "known.yaml", "--html", "first.html");
  const graph = drift.run("graph_visualize", ...example, "-o", "out");
  return visit(browser, drift.link(job.id), async (page) => {
    await page.getByRole("link", { name: "Change…" }).click();
    assert.equal(await page.getByLabel("--accept").inputValue(), "known.yaml");
    await page.getByLabel("--accept").clear();
    assert.ok(await page.getByLabel("--rank_size").isVisible());
    assert.deepEqual((await submitted(page, "Submit")).diagnose, {
      target_path: twoRanks[1],
      golden_path: twoRanks[3],
      layouts: { rank_size: [2, 2], tp: [2, 2], pp: [1, 1] },
    });

    await shows(page.locator(".subject h1"), String(graph.id + 1));
    await open(page, `jobs/${graph.id}`);
    await shows(region(page, "Verdict"), FAULT);
    await open(page, `jobs/${graph.id + 2}`);
    assert.doesNotMatch(JSON.stringify(await submitted(page, "Run again")), /of_job/);
    await shows(page.locator(".subject h1"), String(graph.id + 3));
    await open(page, `new?from=${graph.id + 2}`);
    assert.doesNotMatch(JSON.stringify(await submitted(page, "Submit")), /of_job/);
  });
});

await test("a checksum that looks like a number stays as it is, and a debug dump has a table", () => {
  for (const side of ["debug-t", "debug-g"]) {
    const data = { "hidden.0.debug": { ...tensor(1), md5: "235e7152" } };
    mkdirSync(inFolder(side, "step0/rank0"), { recursive: true });
    writeFileSync(
      inFolder(side, "step0/rank0/debug.json"),
      JSON.stringify({ task: "statistics", level: "debug", framework: "pytorch", dump_data_dir: null, data }),
    );
  }
  return visit(
    browser,
    drift.link(drift.run("compare", "-tp", "debug-t", "-gp", "debug-g", "-o", "debug").id),
    async (page) => {
      await tab(page, "Table");
      await shows(page.getByRole("row"), /hidden\.0\.debug.*235e7152235e7152/);
    },
  );
});

await test("a download has every row, though the page still shows another filter's", () => {
  const run = writeLongRun(inFolder("rows"), 1, 1200);
  const [file] = drift.run("compare", "-tp", run, "-gp", run, "-o", "rows-out").outputs;
  return visit(browser, `${drift.link(file!)}&q=add.7.`, async (page) => {
    await shows(page.getByRole("button", { name: /^All/ }), /^All 2$/);
    await page.route(/table\?.*limit=100$/, () => undefined);
    await page.getByRole("searchbox").clear();
    assert.equal((await downloaded(page, "Download CSV")).trim().split("\n").length, 2401);
  });
});

await end();
