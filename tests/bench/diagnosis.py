"""diagnose beside compare on large inputs: it must name the planted fault, and take no longer."""

from __future__ import annotations

import json
import shutil
from functools import partial
from typing import TYPE_CHECKING

from floors import RUNS, medians, read_time

if TYPE_CHECKING:
    from bench import Bench


def diagnose(bench: Bench) -> None:
    print("diagnose, beside compare")
    for preset in ("medium", "large", "wide"):
        dumps = bench.dumps(preset)
        fault = json.loads((dumps[1].parents[1] / "fault.json").read_text())
        suspects = bench.drift.ask("diagnose", *dumps).get("suspects", [])
        is_named = bool(suspects) and fault.items() <= suspects[0].items()
        bench.unequal |= not is_named
        memory = bench.drift.peak_memory(["diagnose", *dumps], None)
        seconds, reading = medians(
            partial(bench.drift.median_time, ["diagnose", *dumps], None, 1),
            partial(read_time, bench, dumps, bench.drift.daemon["threads"]),
        )
        table = bench.drift.median_time(["compare", *dumps], bench.ours, 3)
        shutil.rmtree(bench.ours)
        print(
            f"  {preset:8} {seconds:9.3f} s, median of {RUNS}; {seconds / table:.2f} of compare's time; "
            f"{seconds / reading:.1f} times only reading; "
            f"{memory / 1e6:.0f} MB; {'names' if is_named else 'DOES NOT NAME'} {fault['op']} first"
        )
