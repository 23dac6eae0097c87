"""Every kind of job beside the same job in an earlier build, with the two taking turns."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

import shapes
from cluster_scale import write_log
from floors import RUNS, medians
from measure import Drift

if TYPE_CHECKING:
    from collections.abc import Iterator

    from bench import Bench

LAYOUTS = ["--rank_size", "4", "4", "--tp", "2", "2", "--pp", "1", "1"]
PIPELINES = ["--rank_size", "4", "4", "--tp", "1", "1", "--pp", "2", "2"]
Job = tuple[str, list[object]]


def jobs(bench: Bench) -> Iterator[Job]:
    out = ["-o", bench.ours]
    medium = bench.dumps("medium")
    for command in ("compare", "graph_visualize", "diagnose"):
        yield f"{command}, medium", [command, *medium, *([] if command == "diagnose" else out)]

    half = bench.dumps("medium", ranks=4)
    for flag in ("-fm", "-lm", "-da"):
        yield f"compare {flag}", ["compare", *half, *out, flag]
    for flag in ("-fm", "-lm", "-oc"):
        yield f"graph_visualize {flag}", ["graph_visualize", *half, *out, flag]
    yield "graph_visualize, build", ["graph_visualize", *half[:2], *out]
    # Release 0.1.0 loses calls in a merge unless it is told not to.
    yield "graph_visualize, TP merge", ["graph_visualize", *half, *out, *LAYOUTS, "--complete"]
    yield "graph_visualize, PP merge", ["graph_visualize", *half, *out, *PIPELINES, "--complete"]
    yield "diagnose, one run", ["diagnose", *half[:2]]
    yield "diagnose, TP", ["diagnose", *half, *LAYOUTS]
    yield "overflow_check", ["overflow_check", "-i", half[1], *out]

    tables, config = bench.folder / "tables", bench.folder / "merge.yaml"
    bench.drift.median_time(["compare", *half], tables, 1)
    config.write_text("api: [Distributed.all_reduce]\ncompare_index: [Max diff]\n")
    yield "merge_result", ["merge_result", "-i", tables, "-config", config, *out]
    shutil.rmtree(tables)

    layers = bench.folder / "layers"
    shapes.write_shape(layers, shapes.layers, 50_000)
    yield "compare -lm, 50,000 layers", ["compare", "-tp", layers / "target", "-gp", layers / "golden", *out, "-lm"]
    shutil.rmtree(layers)

    yield "compare --xlsx, small", ["compare", *bench.dumps("small"), *out, "--xlsx"]
    wide = bench.dumps("wide", ranks=128)
    yield "graph_visualize, 128 ranks", ["graph_visualize", *wide, *out]
    yield "diagnose, 128 ranks", ["diagnose", *wide]
    tensors = bench.dumps("tensor", hidden=896)
    yield "compare, 1 GB of tensors", ["compare", *tensors, *out]
    yield "diagnose, 1 GB of tensors", ["diagnose", *tensors]

    cluster, log = bench.folder / "cluster.json", bench.folder / "nccl.log"
    bench.drift.ask("topo", "default", "--nodes", "1024", "--devices", "8", "-o", cluster)
    yield "topo path", ["topo", "path", cluster, "0", "8191"]
    write_log(log, 100_000_000)
    yield "perf-check", ["perf-check", "--perf-file", log, "--baseline-file", log]
    for path in (cluster, log):
        path.unlink()


def earlier(bench: Bench) -> None:
    if not bench.options.earlier:
        print("no earlier build to time; name its folder with EARLIER=")
        return
    print(f"beside {bench.options.earlier}, on 4 ranks of medium unless named; medians of {RUNS}")
    (bench.folder / "earlier").mkdir()
    before = Drift(bench.options.earlier, bench.folder / "earlier")

    def job_time(drift: Drift, args: list[object]) -> float:
        seconds = drift.median_time(args, None, 1)
        shutil.rmtree(bench.ours, ignore_errors=True)
        return seconds

    try:
        for title, args in jobs(bench):
            now, then = medians(
                *(lambda drift=drift, args=args: job_time(drift, args) for drift in (bench.drift, before))
            )
            print(f"  {title:27}{now:7.3f} s against {then:7.3f} s: {now / then:.2f}")
    finally:
        before.stop()
