// Small dumps and benchmark results for the browser tests.
import { cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { EXAMPLES } from "./harness";

export const HOSTILE = "Torch.</script><script>alert(1)</script><img src=x onerror=alert(2)>.0.forward";

interface Call {
  name: string;
  parent: string | null;
  op: object;
}

/** The seed tells tensors apart, which is how diagnose follows them. */
export function tensor(seed: number, scale = 1) {
  const statistics = {
    Max: (2 + seed / 7) * scale,
    Min: (-1 - seed / 9) * scale,
    Mean: 0.1 * scale,
    Norm: (30 + seed) * scale,
  };
  return { type: "torch.Tensor", dtype: "torch.float32", shape: [32, 32], ...statistics, requires_grad: false };
}

export const forward = (input: object, output: object, kwargs = {}) => ({
  input_args: [input],
  input_kwargs: kwargs,
  output: [output],
});

export function writeRank(folder: string, calls: Call[]) {
  const byName = (value: (call: Call) => unknown) => Object.fromEntries(calls.map((call) => [call.name, value(call)]));
  const frames = ["File /home/user/model.py, line 7, in forward, \n y = f(x) # </script><b>"];
  const files = {
    "dump.json": {
      task: "statistics",
      level: "mix",
      framework: "pytorch",
      dump_data_dir: null,
      data: byName(({ op }) => op),
    },
    "construct.json": byName(({ parent }) => parent),
    "stack.json": { 0: [calls.map(({ name }) => name), frames] },
  };
  mkdirSync(folder, { recursive: true });
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), JSON.stringify(content));
}

/** Two ranks. On the target's rank 1 a hostile op goes wrong, and an all_reduce spreads it. The head has another name. */
export function writeTwoRanks(folder: string, { onDefaultGroup = false } = {}): string[] {
  for (const side of ["target", "golden"]) {
    for (const rank of [0, 1]) {
      const own = side === "target" && rank === 1 ? 2 : 1;
      const reduced = side === "target" ? 1.5 : 1;
      const [block, head] = [
        "Module.layers.0.Block.forward.0",
        `Module.${side === "target" ? "head" : "output"}.Linear.forward.0`,
      ];
      const group = { type: "torch.ProcessGroup", group_ranks: [0, 1], group_id: "1" };
      writeRank(join(folder, side, "step0", `rank${rank}`), [
        { name: "Torch.relu.0.forward", parent: block, op: forward(tensor(1 + rank), tensor(3 + rank)) },
        { name: HOSTILE, parent: block, op: forward(tensor(3 + rank), tensor(5 + rank, own)) },
        {
          name: "Distributed.all_reduce.0.forward",
          parent: block,
          op: forward(tensor(5 + rank, own), tensor(7, reduced), onDefaultGroup ? {} : { group }),
        },
        { name: block, parent: null, op: forward(tensor(1 + rank), tensor(7, reduced)) },
        { name: "Torch.abs.0.forward", parent: head, op: forward(tensor(7, reduced), tensor(8, reduced)) },
        { name: head, parent: null, op: forward(tensor(7, reduced), tensor(8, reduced)) },
      ]);
    }
  }
  return ["-tp", join(folder, "target"), "-gp", join(folder, "golden")];
}

/** A step whose ranks are all one dump: as much work as is wanted, in little space. */
export function writeLongRun(folder: string, ranks: number, calls: number): string {
  const chain = Array.from({ length: calls }, (_, index) => ({
    name: `Torch.add.${index}.forward`,
    parent: null,
    op: forward(tensor(index), tensor(index + 1)),
  }));
  writeRank(join(folder, "rank0"), chain);
  for (let rank = 1; rank < ranks; rank++) symlinkSync("rank0", join(folder, `rank${rank}`));
  return folder;
}

/** Gives one run the steps from `first` to `last`. Each is the example's first, with its fault or without. */
export function addSteps(run: string, first: number, last: number, kind: "target" | "golden" = "golden") {
  const model = `${run}-${kind}-step`;
  if (!existsSync(model)) cpSync(join(EXAMPLES, kind, "step0"), model, { recursive: true });
  mkdirSync(run, { recursive: true });
  for (let step = first; step <= last; step++) symlinkSync(model, join(run, `step${step}`));
}

/** An allreduce over sizes from 1 KiB to 64 MiB. `slowdown` applies to the largest. */
export function writeBenchmark(path: string, slowdown: number): string {
  const line = (size: number) => {
    const time = (20 + size / 1e5) * (size === 2 ** 26 ? slowdown : 1);
    return JSON.stringify({ name: "allreduce", kernel: 0, ranks: 8, ranksPerNode: 8, size, time });
  };
  writeFileSync(path, Array.from({ length: 9 }, (_, index) => `${line(2 ** (10 + 2 * index))}\n`).join(""));
  return path;
}
