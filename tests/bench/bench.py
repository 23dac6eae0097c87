"""Times drift and msprobe in one run, on a tmpfs, and checks that their results are equal."""

import argparse
import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from checkpoint_speed import checkpoints
from cluster_scale import cluster
from dashboard import dashboard
from diagnosis import diagnose
from earlier import earlier
from floors import floors, medians, read_time
from growth import growth, huge
from large_dumps import PRESETS, write_runs
from layouts import layouts
from measure import Drift, wall_time
from recorder import recorder
from service import service


class Bench:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.drift = Drift(options.build, folder)
        self.ours, self.theirs = folder / "drift", folder / "peer"
        self.unequal = False

    def tool(self, name, *args):
        return subprocess.run([sys.executable, self.options.shared / "tools" / name, *args], capture_output=True)

    def has_shared(self, path: str, skipped: str) -> bool:
        if not (found := (self.options.shared / path).exists()):
            print(f"  {skipped}: that needs {path} of the conformance folder (SHARED=)")
        return found

    def dumps(self, preset: str, **changes: int) -> list:
        """The -tp and -gp arguments of a preset of large_dumps.py. Only one is kept at a time."""
        root = self.folder / "dumps" / "-".join([preset, *(f"{key}{number}" for key, number in changes.items())])
        if not root.exists():
            shutil.rmtree(root.parent, ignore_errors=True)
            write_runs(root, PRESETS[preset]._replace(**changes))
        return ["-tp", root / "target/step0", "-gp", root / "golden/step0"]

    def difference(self):
        """What the checkers find between the two tools' outputs, or None."""
        ours, theirs = (
            {re.sub(r"\d{14}", "TS", path.name): path for path in folder.iterdir() if path.suffix in (".csv", ".db")}
            for folder in (self.ours, self.theirs)
        )
        if not theirs or ours.keys() != theirs.keys():
            return f"msprobe wrote {sorted(theirs)} and drift {sorted(ours)}"

        def check(name):
            done = self.tool("visdb-diff" if name.endswith(".db") else "table-diff", theirs[name], ours[name])
            return done.returncode and f"{name}: {(done.stdout + done.stderr).decode()[:1000]}"

        with ThreadPoolExecutor(self.drift.daemon["threads"]) as pool:
            return next(filter(None, pool.map(check, theirs)), None)

    def race(self, title, args, runs=5, peer_runs=1):
        print(title)
        memory = self.drift.peak_memory(args, self.ours)
        seconds = self.drift.median_time(args, self.ours, runs)
        print(f"  drift    {seconds:9.3f} s, median of {runs}; {memory / 1e6:.0f} MB for all its processes")
        if self.options.peer:
            peer = statistics.median(wall_time([*self.options.peer, *args], self.theirs) for _ in range(peer_runs))
            print(f"  msprobe  {peer:9.3f} s, median of {peer_runs}; drift is {peer / seconds:.1f} times as fast")
        if self.options.peer and self.has_shared("tools", "the results are not compared"):
            difference = self.difference()
            self.unequal |= difference is not None
            print(f"  THE RESULTS DIFFER: {difference}" if difference else "  the results are equal")
        for output in (self.ours, self.theirs):
            shutil.rmtree(output, ignore_errors=True)

    def status_latency(self, args):
        times = self.drift.status_latencies(args, self.ours, 1000)
        median, worst_percent = (times[int(len(times) * share)] * 1000 for share in (0.5, 0.99))
        print(
            f"  drift status meanwhile: median {median:.1f} ms, 99th percentile {worst_percent:.1f} ms of {len(times)}"
        )
        shutil.rmtree(self.ours)


def compare(bench):
    args = ["compare", *bench.dumps("medium")]
    bench.race("compare, medium", args)
    bench.status_latency(args)


def graph(bench):
    args = ["graph_visualize", *bench.dumps("medium")]
    bench.race("graph_visualize, medium", args)
    bench.status_latency(args)


def wide(bench: Bench) -> None:
    print("graph_visualize on many ranks")
    costs = []
    for preset in ("medium", "wide"):
        args = ["graph_visualize", *bench.dumps(preset)]
        ops = sum(len(json.loads(path.read_bytes())["data"]) for path in args[2].glob("*/dump.json"))
        memory = bench.drift.peak_memory(args, bench.ours)
        seconds = bench.drift.median_time(args, bench.ours, 3)
        shutil.rmtree(bench.ours)
        costs.append(seconds / ops)
        print(f"  {preset:8} {seconds:9.3f} s, median of 3; {costs[-1] * 1e6:.1f} µs an op; {memory / 1e6:.0f} MB")
    print(f"  an op of wide takes {costs[1] / costs[0]:.2f} times as long")


def resnet(bench):
    if not bench.has_shared("corpus/dumps/resnet50-gpu", "resnet is skipped"):
        return
    # msprobe refuses a folder that it cannot write to.
    source, copy = bench.options.shared / "corpus/dumps/resnet50-gpu", bench.folder / "resnet50-gpu"
    for file in source.rglob("*.json"):
        (copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy / file.relative_to(source))
    bench.race("compare, resnet50-gpu", ["compare", "-tp", copy / "step1", "-gp", copy / "step0"], 21, 3)


def tensor(bench):
    dumps = bench.dumps("tensor")
    bench.race("compare, tensor", ["compare", *dumps])
    seconds, floor = medians(
        partial(bench.drift.median_time, ["compare", *dumps], bench.ours, 1),
        partial(read_time, bench, dumps, bench.drift.daemon["threads"]),
    )
    shutil.rmtree(bench.ours)
    print(f"  reading  {floor:9.3f} s, in turns with drift, which takes {seconds / floor:.2f} times that")
    subprocess.run([bench.options.build / "bench/kernels"], check=True)


CASES = {
    case.__name__: case
    for case in (
        compare,
        diagnose,
        layouts,
        graph,
        wide,
        growth,
        huge,
        resnet,
        tensor,
        checkpoints,
        recorder,
        floors,
        cluster,
        service,
        dashboard,
        earlier,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--shared", type=Path, required=True, help="the conformance folder, which may be absent")
    parser.add_argument("--peer", type=shlex.split, default=[], help="msprobe's command; without it, drift alone")
    parser.add_argument("--earlier", type=lambda text: text and Path(text).resolve(), help="an earlier build's folder")
    parser.add_argument("--torch-python", help="a Python with PyTorch and safetensors, the peer of `checkpoints`")
    parser.add_argument("--tmpfs", default="/dev/shm", help="needs 12 GB (default: %(default)s)")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"of {', '.join(CASES)} (default: all)")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="drift-bench-", dir=options.tmpfs) as folder:
        bench = Bench(options, Path(folder))
        try:
            print(f"{bench.drift.daemon['threads']} threads; inputs and outputs in {options.tmpfs}")
            for name in options.cases or CASES:
                CASES[name](bench)
                bench.drift.restart()
        finally:
            bench.drift.stop()
    return int(bench.unequal)


if __name__ == "__main__":
    sys.exit(main())
