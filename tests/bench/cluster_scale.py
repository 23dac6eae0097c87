"""A cluster of 8,192 ranks, and a benchmark's log of 100 MB, each beside the least that Python needs for the file."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNS = 5
HEADER = "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n"


def median_time(action: Callable[[], object]) -> float:
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure(bench: Any, title: str, args: list[Any], floor: float) -> str:
    """Returns what the command prints."""
    answer = subprocess.run(bench.drift.argv(*args), env=bench.drift.env, capture_output=True, text=True, check=True)
    seconds = bench.drift.median_time(args, None, RUNS)
    memory = max(bench.drift.peak_memory(args, None) for _ in range(RUNS))
    print(
        f"  {title:11}{seconds:6.3f} s, median of {RUNS}; {memory / 1e6:.0f} MB; {seconds / floor:.2f} times Python's"
    )
    return answer.stdout


def write_log(path: Path, size: int) -> None:
    """Thirty rows under mpirun --tag-output, each broken by its share of NCCL_DEBUG=INFO messages."""
    message = "[1,{0}]<stdout>:node-{1}:41{0}:52{0} [{2}] NCCL INFO Channel 00/0 : {0}[{2}] -> 3[1] via P2P/CUMEM\n"
    messages = "".join(message.format(rank, rank // 8, rank % 8) for rank in range(16))
    with path.open("w") as log:
        log.write("# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1\n")
        log.writelines(f"# Rank {rank} Group 0 Pid 1 on node-{rank // 8} device 0\n" for rank in range(16))
        log.write(HEADER)
        for power in range(3, 33):
            log.write(f"[1,0]<stdout>: {2**power} {2**power // 4} float sum -1")
            log.write(messages * (size // 30 // len(messages) + 1))
            log.write("[1,0]<stdout>:" + f" {20 + 2**power / 1e5:.2f} 1.00 1.00 0" * 2 + "\n")
        log.write("# Out of bounds values : 0 OK\n")


def cluster(bench: Any) -> None:
    file, log, baseline = (bench.folder / name for name in ("cluster.json", "nccl.log", "baseline.log"))
    bench.drift.ask("topo", "default", "--nodes", "1024", "--devices", "8", "-o", file)
    print(f"topo, 1,024 machines of 8 ({file.stat().st_size / 1e6:.0f} MB)")
    floor = median_time(lambda: json.loads(file.read_bytes()))
    print(f"  Python     {floor:6.3f} s for json.loads alone")
    measure(bench, "path", ["topo", "path", file, "0", "8191"], floor)
    cost = measure(bench, "cost", ["topo", "cost", file, "--op", "allreduce", "--bytes", "1G", "--json"], floor)
    bench.unequal |= json.loads(cost)["ranks"] != 8192

    write_log(log, 100_000_000)
    write_log(baseline, 0)
    print(f"perf-check, a log of NCCL INFO lines ({log.stat().st_size / 1e6:.0f} MB)")
    floor = median_time(lambda: sum("NCCL INFO" in line for line in log.read_text().splitlines()))
    print(f"  Python     {floor:6.3f} s to count those lines")
    result = measure(
        bench, "perf-check", ["perf-check", "--perf-file", log, "--baseline-file", baseline, "--json"], floor
    )
    bench.unequal |= json.loads(result)["counts"]["ok"] != 60
    for path in (file, log, baseline):
        path.unlink()
