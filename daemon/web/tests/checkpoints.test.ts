// Two checkpoints in the dashboard.
import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { begin, region, selectedCall, shows, tab, visit } from "./harness";

const { browser, drift, end } = await begin();
const [SIZE, LAYERS] = [8, 4];
const FAULTY = "layers.2.proj.weight";

/** A square matrix for each layer, as safetensors. */
function writeCheckpoint(folder: string, transposed: number[], layers = LAYERS): string {
  const bytes = 4 * SIZE * SIZE;
  const entries = Array.from({ length: layers }, (_, layer) => [
    `layers.${layer}.proj.weight`,
    { dtype: "F32", shape: [SIZE, SIZE], data_offsets: [layer * bytes, (layer + 1) * bytes] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  const numbers = Float32Array.from({ length: layers * SIZE * SIZE }, (_, at) => {
    const [layer, row, column] = [Math.floor(at / SIZE / SIZE), Math.floor(at / SIZE) % SIZE, at % SIZE];
    return Math.sin(100 * layer + (transposed.includes(layer) ? column * SIZE + row : row * SIZE + column));
  });
  const path = join(drift.folder, folder);
  mkdirSync(path, { recursive: true });
  writeFileSync(join(path, "model.safetensors"), Buffer.concat([length, header, Buffer.from(numbers.buffer)]));
  return path;
}

await test("checkpoints have a verdict and a table, which a later change of their files leaves alone", async () => {
  const paths = ["-tp", writeCheckpoint("target", [0, 1, 3]), "-gp", writeCheckpoint("golden", [], LAYERS + 1)];
  const compared = drift.run("compare", ...paths, "-o", "out");
  await visit(browser, drift.link(drift.run("diagnose", ...paths).id), async (page) => {
    await shows(region(page, "Verdict"), /layers\.2\.proj\.weight.*3 of the 4 tensors like it are transposed/);
    await shows(selectedCall(page), FAULTY);
    await page.getByText("3 tensors are transposed: layers.*.proj.weight.").waitFor();
    await page.getByRole("link", { name: /absent from the target/ }).click();
    await shows(selectedCall(page), "layers.4.proj.weight");
    assert.equal(await page.getByText("not compared").count(), 0);
    await tab(page, "Table");
    await shows(page.getByRole("row").filter({ hasText: FAULTY }), "error");
  });
  writeCheckpoint("target", [], LAYERS + 1);
  await visit(browser, drift.link(compared.id), async (page) => {
    await tab(page, "Verdict");
    await page
      .getByText(/have changed or gone/)
      .first()
      .waitFor();
  });
});

await end();
