"""diagnose, with no flags, on a healthy pair of runs that are split in different ways."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from floors import RUNS, medians

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from dumps import group
from sharded import Job, Rank

if TYPE_CHECKING:
    from collections.abc import Iterator

    from bench import Bench

BATCHES = 4  # That many micro-batches differ in their data.
SIZES = {"target": (4, 4, 4), "golden": (2, 2, 2)}  # Tensor, pipeline and data.
LAYER = re.compile(r"(?<=\.layers\.)\d+")
Template = tuple[str, str | None, str]  # A call's label, its parent's, and its values as JSON.


def templates(rank: Rank, peers: range, repeats: int) -> list[Template]:
    """The rank's calls, with each layer repeated. A label has {} in place of its call's number."""

    def renamed(name: str | None, layer: int) -> str | None:
        return name and re.sub(r"\d+(?=(\.forward)?$)", "{}", LAYER.sub(str(layer), name))

    def visit_of(name: str) -> tuple[int, bool] | None:
        """The layer that the call lies in, and whether it belongs to the backward pass."""
        module = name if name.startswith("Module.") else rank.parents[name]
        found = LAYER.search(module)
        return found and (int(found[0]), ".forward." not in module)

    calls = []
    for visit, names in groupby(rank.ops, visit_of):
        bodies = {}
        for name in names:
            if "group" in rank.ops[name].get("input_kwargs", {}):
                rank.ops[name]["input_kwargs"]["group"] = group(peers)
            bodies[name] = json.dumps(rank.ops[name])
        layers = range(visit[0] * repeats, (visit[0] + 1) * repeats) if visit else range(1)
        for layer in reversed(layers) if visit and visit[1] else layers:
            calls += [(renamed(name, layer), renamed(rank.parents.get(name), layer), bodies[name]) for name in bodies]
    return calls


def write_passes(folder: Path, passes: Iterator[list[Template]]) -> int:
    """Returns the number of calls."""
    counts, data, parents = Counter(), [], {}
    for micro_batch, calls in enumerate(passes):
        for label, parent, body in calls:
            name = label.format(counts[label])
            counts[label] += 1
            data.append(f'"{name}": {body}')
            if ".parameters_grad." not in name:
                parents[name] = parent and parent.format(micro_batch)
    folder.mkdir(parents=True)
    (folder / "dump.json").write_text(f'{{"task": "statistics", "level": "mix", "data": {{{", ".join(data)}}}}}')
    (folder / "construct.json").write_text(json.dumps(parents))
    (folder / "stack.json").write_text(json.dumps({"0": [list(parents), ["File a.py, line 1, in f, \n g()"]]}))
    return len(data)


def write_run(step: Path, sizes: tuple[int, int, int], repeats: int, micro_batches: int) -> int:
    """The data-parallel copies share the micro-batches out. Returns the number of calls on all ranks."""
    tp, pp, dp = sizes
    job, count = Job(tp=tp, pp=pp, dp=BATCHES, task="statistics"), 0
    with tempfile.TemporaryDirectory() as folder:
        job.write(folder)
    for number in range(tp * pp * dp):
        stage, copy, piece = number // (tp * dp), number // tp % dp, number % tp
        peers = range(number - piece, number - piece + tp)
        batches = [templates(job.ranks[(stage * BATCHES + i) * tp + piece], peers, repeats) for i in range(BATCHES)]
        own = range(copy, micro_batches, dp)
        count += write_passes(step / f"rank{number}", (batches[(i + i // BATCHES) % BATCHES] for i in own))
    return count


def write_pair(root: Path, repeats: int, micro_batches: int) -> dict[str, int]:
    return {side: write_run(root / side / "step0", sizes, repeats, micro_batches) for side, sizes in SIZES.items()}


def diagnose_args(root: Path, golden: str = "golden") -> list[object]:
    return ["diagnose", "-tp", root / "target", "-gp", root / golden]


def outcome(bench: Bench, root: Path) -> str:
    verdict = bench.drift.ask(*diagnose_args(root)).get("verdict")
    bench.unequal |= verdict != "match"
    memory = bench.drift.peak_memory(diagnose_args(root), None)
    return f"the verdict is {verdict}; {memory / 1e6:.0f} MB"


def time_one_step(bench: Bench, root: Path) -> None:
    counts = write_pair(root, repeats=106, micro_batches=40)
    shutil.copytree(root / "target", root / "twin")
    print(f"  {counts['target']:,} ops against {counts['golden']:,}: {outcome(bench, root)}")
    unlike, alike = medians(
        *(partial(bench.drift.median_time, diagnose_args(root, golden), None, 1) for golden in ("golden", "twin"))
    )
    unlike_op, alike_op = unlike / sum(counts.values()), alike / (2 * counts["target"])
    print(
        f"  {unlike:.3f} s, median of {RUNS}; {unlike_op * 1e6:.2f} µs an op read, "
        f"{unlike_op / alike_op:.2f} times that of equal layouts"
    )


def weigh_steps(bench: Bench, root: Path) -> None:
    write_pair(root, repeats=20, micro_batches=8)
    for start, end in ((1, 4), (4, 40)):
        for side in SIZES:
            for step in range(start, end):
                shutil.copytree(root / side / "step0", root / side / f"step{step}", copy_function=os.link)
        print(f"  {end} smaller steps: {outcome(bench, root)}")


def layouts(bench: Bench) -> None:
    print("diagnose, 4 x 4 x 4 ranks (tensor, pipeline, data) against 2 x 2 x 2")
    for measure in (time_one_step, weigh_steps):
        measure(bench, bench.folder / "layouts")
        shutil.rmtree(bench.folder / "layouts")
