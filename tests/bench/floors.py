"""The three main jobs against what the machine allows: bare reading and writing, one thread, and a real disk."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from measure import Drift

if TYPE_CHECKING:
    from bench import Bench

RUNS = 3
BLOCK = os.urandom(1 << 20)


def write_time(folder: Path, size: int, threads: int) -> float:
    """Seconds to write and sync that many bytes, in one file for each thread."""

    def write(path: Path) -> None:
        with path.open("wb", buffering=0) as file:
            for _ in range(size // threads // len(BLOCK)):
                file.write(BLOCK)
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(write, (Path(scratch, str(index)) for index in range(threads))))
        return time.perf_counter() - start


def measure(bench: Bench, single: Drift, disk: Path, command: str, preset: str) -> None:
    dumps, threads = bench.dumps(preset), bench.drift.daemon["threads"]
    args = [command, *dumps]
    seconds = bench.drift.median_time(args, bench.ours, RUNS)
    size = sum(path.stat().st_size for path in bench.ours.iterdir())
    alone = single.median_time(args, bench.ours, RUNS)
    shutil.rmtree(bench.ours)
    reader = [bench.options.build / "bench/read_floor", str(threads), dumps[1], dumps[3]]
    reading = statistics.median(float(subprocess.check_output(reader)) for _ in range(RUNS))
    floor = reading + statistics.median(write_time(bench.folder, size, threads) for _ in range(RUNS))
    on_disk = bench.drift.median_time(args, disk / "out", RUNS)
    shutil.rmtree(disk / "out")
    synced = statistics.median(write_time(disk, size, 1) for _ in range(RUNS))

    print(f"  {command}, {preset}: {seconds:.3f} s for {size / 1e6:.0f} MB of output")
    print(f"    only reading and writing {floor:7.3f} s; drift takes {seconds / floor:.2f} times that")
    print(f"    one thread               {alone:7.3f} s; {threads} are {alone / seconds:.2f} times as fast")
    print(
        f"    output on disk           {on_disk:7.3f} s; a plain synced write {synced:.3f} s; "
        f"{on_disk / max(seconds, synced):.2f} times the larger of that and the tmpfs time"
    )


def floors(bench: Bench) -> None:
    print(f"floors, medians of {RUNS}; the disk is that of {bench.options.build}")
    (bench.folder / "single").mkdir()
    single = Drift(bench.options.build, bench.folder / "single", "threads = 1")
    try:
        with tempfile.TemporaryDirectory(dir=bench.options.build) as disk:
            for job in (("compare", "medium"), ("graph_visualize", "medium"), ("compare", "tensor")):
                measure(bench, single, Path(disk), *job)
    finally:
        single.stop()
