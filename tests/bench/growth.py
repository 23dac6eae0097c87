"""How many times the CPU time and the peak memory of each command grow when its input grows tenfold."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import shapes
from large_dumps import PRESETS, Size, write_runs
from measure import Drift

if TYPE_CHECKING:
    from bench import Bench

GROWTH = 10
SMALL_RUNS = 3
SHAPE_CALLS = 5000
PR_SET_CHILD_SUBREAPER = 36

PAIR = "-tp target -gp golden"
STEP_PAIR = "-tp target/step0 -gp golden/step0"
TP = "--rank_size {ranks} {ranks} --tp 2 2 --pp 1 1"
PP = "--rank_size {ranks} {ranks} --tp 1 1 --pp {ranks} {ranks} --vpp 2 2"
# Each runs in the folder of the dumps. Those that name a step take only one.
ON_DUMPS = {
    "compare": f"compare {PAIR} -o out",
    "compare -fm": f"compare {PAIR} -o out -fm",
    "compare -lm": f"compare {PAIR} -o out -lm",
    "compare -dm": f"compare {PAIR} -o out -dm rows.yaml",
    "compare -da": f"compare {STEP_PAIR} -o out -da",
    "graph, build": "graph_visualize -tp target -o out -oc",
    "graph, compare": f"graph_visualize {PAIR} -o out",
    "graph -fm": f"graph_visualize {PAIR} -o out -fm",
    "graph -lm": f"graph_visualize {PAIR} -o out -lm",
    "graph, TP merge": f"graph_visualize {PAIR} -o out {TP}",
    "graph, PP merge": f"graph_visualize {PAIR} -o out {PP}",
    "diagnose": f"diagnose {PAIR}",
    "diagnose, TP": f"diagnose {PAIR} {TP}",
    "diagnose, PP": f"diagnose {PAIR} {PP}",
    "overflow_check": "overflow_check -i target/step0 -o out",
    "merge_result": "merge_result -i tables/step0 -o out -config merge.yaml",
}
# A workbook takes ten times as long, and its writer sees only rows, whatever their shape.
XLSX = {"compare --xlsx": f"compare {PAIR} -o out --xlsx"}
# A compared node's row names all its ancestors, so that file grows with the square of the depth.
DEEP = {title: command for title, command in ON_DUMPS.items() if not command.startswith(f"graph_visualize {PAIR}")}
DEEP["graph, merged build"] = "graph_visualize -tp target -o out --rank_size 2 --tp 1 --pp 2 --vpp 2"


class Cost(NamedTuple):
    seconds: float
    user_seconds: float
    megabytes: float


class Input(NamedTuple):
    """`write` fills a folder with so many times the smallest input."""

    title: str
    write: Callable[[Path, int], object]
    commands: dict[str, str]


class Meter:
    """Starts a daemon for each command, and adopts it: the kernel then tells exactly what all the processes used.

    The shell in between keeps Python's own size, which a child inherits as its peak, out of the figure.
    """

    SCRIPT = '("$@"; echo $? >status; "$1" daemon stop --private) >log 2>&1 &'

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.drift = Drift(bench.options.build, folder)
        self.drift.stop()

    def run(self, command: str, folder: Path) -> Cost:
        ranks = len(list(folder.glob("target/step0/rank*")))
        argv = self.drift.argv(*command.format(ranks=ranks).split())
        shutil.rmtree(folder / "out", ignore_errors=True)
        prctl, usages = ctypes.CDLL(None).prctl, []
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        subprocess.run(["sh", "-c", self.SCRIPT, "sh", *argv], cwd=folder, env=self.drift.env, check=True)
        try:
            while True:
                usages.append(os.wait4(-1, 0)[2])
        except ChildProcessError:
            prctl(PR_SET_CHILD_SUBREAPER, 0)
        log = (folder / "log").read_text()
        # diagnose gives no verdict on runs with no name in common, but only once it has tried every call.
        if int((folder / "status").read_text()) not in (0, 3) and not log.startswith("inconclusive"):
            raise SystemExit(f"drift {command} failed:\n{log[-2000:]}")
        user, system = sum(use.ru_utime for use in usages), sum(use.ru_stime for use in usages)
        return Cost(user + system, user, max(use.ru_maxrss for use in usages) / 1e3)

    def cost(self, command: str, folder: Path, runs: int) -> Cost:
        if command.startswith("merge_result"):
            self.run(f"compare {STEP_PAIR} -o tables/step0", folder)
            (folder / "merge.yaml").write_text("api: [input, output]\ncompare_index: [Max diff]\n")
        if "rows.yaml" in command:
            names = json.loads((folder / "target/step0/rank0/construct.json").read_bytes())
            (folder / "rows.yaml").write_text("".join(f"{name}.input.0: {name}.input.0\n" for name in names))
        return statistics.median_low(self.run(command, folder) for _ in range(runs))


def write_samples(folder: Path, keys: int, samples: int) -> None:
    key = {"name": "allreduce", "kernel": 1, "ranks": 8, "ranksPerNode": 8}
    lines = (key | {"size": size + 1, "time": 100 + n % 97 / 100} for n in range(samples) for size in range(keys))
    (folder / "perf.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def generated(size: Callable[[int], Size]) -> Callable[[Path, int], object]:
    return lambda folder, times: write_runs(folder, size(times))


def shaped(shape: shapes.Shape, calls: int = SHAPE_CALLS) -> Callable[[Path, int], object]:
    return lambda folder, times: shapes.write_shape(folder, shape, calls * times)


def modest_inputs(meter: Meter) -> Iterator[Input]:
    def cluster(folder: Path, times: int) -> None:
        meter.run(f"topo default --nodes {400 * times} --devices 8 -o cluster.json", folder)

    over_steps = {title: command for title, command in ON_DUMPS.items() if "step0" not in command}
    yield Input("ops", generated(lambda n: Size(ranks=2, layers=16 * n, micro_batches=4)), ON_DUMPS | XLSX)
    yield Input("ranks", generated(lambda n: PRESETS["wide"]._replace(ranks=8 * n)), ON_DUMPS | XLSX)
    yield Input("steps", generated(lambda n: PRESETS["wide"]._replace(ranks=2, steps=4 * n)), over_steps)
    for shape in (shapes.siblings, shapes.layers, shapes.strangers, shapes.wide_op, shapes.collectives):
        yield Input(shape.__name__.replace("_", " "), shaped(shape), ON_DUMPS)
    yield Input("deep", shaped(shapes.deep), DEEP)
    gate = {"perf-check": "perf-check --perf-file perf.jsonl --baseline-file perf.jsonl"}
    yield Input("keys", lambda folder, times: write_samples(folder, 9000 * times, 3), gate)
    yield Input("samples", lambda folder, times: write_samples(folder, 1, 30000 * times), gate)
    topo = {
        "topo show": "topo show cluster.json",
        "topo path": "topo path cluster.json 0 9",
        "topo cost": "topo cost cluster.json --op allreduce --bytes 1G",
        "topo merge": "topo merge cluster.json -o merged.json",
    }
    yield Input("machines", cluster, topo)


def huge_inputs(_meter: Meter) -> Iterator[Input]:
    titles = ("compare", "compare -fm", "compare -lm", "graph, compare", "graph, TP merge", "diagnose")
    commands = {title: ON_DUMPS[title] for title in titles}
    yield Input("large against medium", generated(lambda n: PRESETS["large" if n > 1 else "medium"]), commands)
    yield Input("a million siblings", shaped(shapes.siblings, 1_000_000 // GROWTH), commands)


def measure(meter: Meter, root: Path, given: Input) -> None:
    small, large = root / "small", root / "large"
    for folder, times in ((small, 1), (large, GROWTH)):
        folder.mkdir()
        given.write(folder, times)
    print(f"  {given.title}")
    for title, command in given.commands.items():
        before, after = meter.cost(command, small, SMALL_RUNS), meter.cost(command, large, 1)
        print(
            f"    {title:20}{after.seconds:7.2f} s, {after.seconds / before.seconds:4.1f} times;"
            f" outside the kernel{after.user_seconds:6.2f} s, {after.user_seconds / before.user_seconds:4.1f} times;"
            f"{after.megabytes:6.0f} MB, {after.megabytes / before.megabytes:4.1f} times"
        )
    for folder in (small, large):
        shutil.rmtree(folder)


def measure_all(bench: Bench, inputs: Callable[[Meter], Iterator[Input]], place: Path) -> None:
    print(f"CPU time of all processes and peak memory of the largest, for {GROWTH} times the input")
    with tempfile.TemporaryDirectory(dir=bench.folder) as home, tempfile.TemporaryDirectory(dir=place) as root:
        meter = Meter(bench, Path(home))
        for given in inputs(meter):
            measure(meter, Path(root), given)


def growth(bench: Bench) -> None:
    measure_all(bench, modest_inputs, bench.folder)


def huge(bench: Bench) -> None:
    """On the disk of the build folder, where it needs 25 GB."""
    measure_all(bench, huge_inputs, bench.options.build)
