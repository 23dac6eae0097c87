"""Every kind of job beside the same job in an earlier build, with the two taking turns."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

from cluster_scale import write_log
from floors import RUNS, medians
from measure import Drift

if TYPE_CHECKING:
    from collections.abc import Iterator

    from bench import Bench

LAYOUTS = ["--rank_size", "8", "8", "--tp", "2", "2", "--pp", "1", "1"]
PIPELINES = ["--rank_size", "8", "8", "--tp", "1", "1", "--pp", "2", "2"]
Job = tuple[str, list[object]]


def jobs(bench: Bench) -> Iterator[Job]:
    out = ["-o", bench.ours]
    medium = bench.dumps("medium")
    for flags in ([], ["-fm"], ["-lm"], ["-da"]):
        yield " ".join(["compare", *flags]), ["compare", *medium, *out, *flags]
    for flags in ([], ["-fm"], ["-lm"], ["-oc"]):
        yield " ".join(["graph_visualize", *flags]), ["graph_visualize", *medium, *out, *flags]
    yield "graph_visualize, build", ["graph_visualize", *medium[:2], *out]
    # Release 0.1.0 loses calls in a merge unless it is told not to.
    yield "graph_visualize, TP merge", ["graph_visualize", *medium, *out, *LAYOUTS, "--complete"]
    yield "graph_visualize, PP merge", ["graph_visualize", *medium, *out, *PIPELINES, "--complete"]
    yield "diagnose", ["diagnose", *medium]
    yield "diagnose, one run", ["diagnose", *medium[:2]]
    yield "diagnose, TP", ["diagnose", *medium, *LAYOUTS]
    yield "overflow_check", ["overflow_check", "-i", medium[1], *out]

    tables, config = bench.folder / "tables", bench.folder / "merge.yaml"
    bench.drift.median_time(["compare", *medium], tables, 1)
    config.write_text("api: [Distributed.all_reduce]\ncompare_index: [Max diff]\n")
    yield "merge_result", ["merge_result", "-i", tables, "-config", config, *out]
    shutil.rmtree(tables)

    small = bench.dumps("small")
    yield "compare --xlsx, small", ["compare", *small, *out, "--xlsx"]
    for preset, commands in (("wide", ("graph_visualize", "diagnose")), ("tensor", ("compare", "diagnose"))):
        dumps = bench.dumps(preset)
        for command in commands:
            yield f"{command}, {preset}", [command, *dumps, *([] if command == "diagnose" else out)]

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
    print(f"beside {bench.options.earlier}, on medium unless named; medians of {RUNS}")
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
