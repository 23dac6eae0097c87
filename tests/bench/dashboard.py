"""The dashboard on results of a million nodes, timed in Chromium, with the daemon's latency meanwhile."""

import contextlib
import json
import shutil
import sqlite3
import statistics
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from large_dumps import PRESETS, Size, write_runs

ROOT = Path(__file__).resolve().parents[2]
SHAPES = {
    "22 ranks": PRESETS["medium"]._replace(ranks=22),
    "one rank": PRESETS["medium"]._replace(ranks=1, micro_batches=177),
}
WORDS = ["layers.3.", "all_reduce", "gelu", "parameters_grad", "layers.7.mlp", "einsum.99.", "embedding"]


def diagnose(drift: Any, job: int) -> float:
    """Does what the page does when it is first opened, and gives the seconds that it takes."""
    access = drift.ask("token")
    headers = {"Authorization": f"Bearer {access['token']}"}
    request = urllib.request.Request(f"{access['url']}/api/v1/jobs/{job}/diagnosis", headers=headers, method="POST")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        done = drift.ask("wait", str(json.load(response)["id"]))
    return float(done["ended_ms"] - done["started_ms"]) / 1000


def browse(bench: Any, link: str, job: int | None = None) -> tuple[dict[str, Any], list[float]]:
    """The browser's figures. With a job, also the milliseconds of each `drift status` on it meanwhile."""
    script = bench.options.build / "web/tools/bench.js"
    latencies = []
    with subprocess.Popen(["node", script, link, *WORDS], stdout=subprocess.PIPE) as browser:
        while job and browser.poll() is None:
            start = time.perf_counter()
            bench.drift.ask("status", str(job))
            latencies.append((time.perf_counter() - start) * 1000)
            time.sleep(0.02)
        output = browser.communicate()[0]
    if browser.returncode:
        raise SystemExit("the browser's part of the benchmark failed")
    return json.loads(output), sorted(latencies)


def measure(bench: Any, title: str, size: Size) -> None:
    root = bench.folder / "dumps" / "dashboard"
    shutil.rmtree(root.parent, ignore_errors=True)
    write_runs(root, size)
    job = bench.drift.ask("graph_visualize", "-tp", root / "target", "-gp", root / "golden", "-o", root / "out")
    with contextlib.closing(sqlite3.connect(job["outputs"][0])) as db:
        (nodes,) = db.execute("SELECT count(*) FROM tb_nodes").fetchone()
    print(f"  {nodes:,} nodes in {title}; the diagnosis, made once, takes {diagnose(bench.drift, job['id']):.1f} s")

    # Each link has a session of its own, and so a reader that has nothing in memory yet.
    def link(operand: object) -> str:
        address = str(bench.drift.ask("dashboard", str(operand))["link"])
        return address.replace(f"jobs/{operand}?", f"jobs/{operand}/graph?")

    for name, operand in (("with causes", job["id"]), ("bare vis.db", job["outputs"][0])):
        runs = [browse(bench, link(operand))[0] for _ in range(3)]
        paint, counted = (statistics.median(run[moment] for run in runs) for moment in ("paint", "counted"))
        line = f"    {name}: painted in {paint:.0f} ms and counted in {counted:.0f} ms, medians of 3"
        for action in ("expand", "search", "reveal"):
            times = [each for run in runs for each in run[action]]
            line += f"; {action} {statistics.median(times):.0f} ms (worst of {len(times)}: {max(times):.0f})"
        print(line)
    latencies = browse(bench, link(job["id"]), job["id"])[1]
    median, worst = statistics.median(latencies), latencies[-1]
    print(f"    drift status meanwhile: median {median:.1f} ms, worst {worst:.1f} ms of {len(latencies)}")
    shutil.rmtree(root.parent)


def dashboard(bench: Any) -> None:
    print("the dashboard in Chromium; a search gives its hits, and then reveals the first in the tree")
    subprocess.run([ROOT / "mk/packages.sh", "web", "browser"], check=True)
    subprocess.run(["make", "-s", "-C", ROOT, f"BUILD={bench.options.build}", "web-scripts"], check=True)
    for title, size in SHAPES.items():
        measure(bench, title, size)
