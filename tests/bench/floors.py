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
from typing import TYPE_CHECKING, Any

from measure import Drift

if TYPE_CHECKING:
    from collections.abc import Callable

    from bench import Bench

RUNS = 5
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


def read_time(bench: Bench, dumps: list[Any], readers: int) -> float:
    """Seconds to only read every file of both runs."""
    return float(subprocess.check_output([bench.options.build / "bench/read_floor", str(readers), dumps[1], dumps[3]]))


def medians(*timers: Callable[[], float]) -> list[float]:
    """The timers take turns, so that a slow spell of the machine does not fall on one side of a ratio."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(RUNS):
        for timer, own in zip(timers, times, strict=True):
            os.sync()  # Or it would wait for the disk to free what the last one removed.
            own.append(timer())
    return [statistics.median(own) for own in times]


def measure(bench: Bench, single: Drift, disk: Path, command: str, preset: str) -> None:
    dumps, threads = bench.dumps(preset), bench.drift.daemon["threads"]
    args = [command, *dumps]

    def job_time(drift: Drift, output: Path) -> float:
        seconds = drift.median_time(args, output, 1)
        shutil.rmtree(output)
        return seconds

    bench.drift.median_time(args, bench.ours, 1)
    size = sum(path.stat().st_size for path in bench.ours.iterdir())
    shutil.rmtree(bench.ours)
    seconds, alone, writing, reading, reading_alone, on_disk, synced = medians(
        lambda: job_time(bench.drift, bench.ours),
        lambda: job_time(single, bench.ours),
        lambda: write_time(bench.folder, size, threads),
        lambda: read_time(bench, dumps, threads),
        lambda: read_time(bench, dumps, 1),
        lambda: job_time(bench.drift, disk / "out"),
        lambda: write_time(disk, size, 1),
    )
    floor = reading + writing

    print(f"  {command}, {preset}: {seconds:.3f} s for {size / 1e6:.0f} MB of output")
    print(f"    only reading and writing {floor:7.3f} s; drift takes {seconds / floor:.2f} times that")
    print(
        f"    one thread               {alone:7.3f} s; {threads} are {alone / seconds:.2f} times as fast, "
        f"and {reading_alone / reading:.2f} times at only reading"
    )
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
