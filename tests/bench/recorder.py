"""What recording costs a training step, beside msprobe's dumps; and how fast recordings are diagnosed."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from floors import medians

if TYPE_CHECKING:
    from bench import Bench

STEP = Path(__file__).with_name("recorded_step.py")
MODELS = ((64, 64, 21), (512, 1024, 6))  # Width, tokens and steps.
NAMES = {"drift": "drift record", "idle": "drift record, between its steps", "statistics": "msprobe, statistics at mix"}


def run_steps(bench: Bench, tool: str, width: int, tokens: int, steps: int) -> tuple[float, Path]:
    """The mean step after the first, garbage collection included, and the folder that the tool wrote."""
    folder = bench.folder / "recorded" / f"{tool}{width}"
    paths = [str(bench.options.build / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    words = [bench.options.torch_python, STEP, tool, *map(str, (width, tokens, steps)), folder]
    printed = subprocess.check_output(words, env=os.environ | {"PYTHONPATH": ":".join(paths)}, text=True)
    seconds = json.loads(printed.partition("seconds: ")[2].splitlines()[0])  # msprobe prints too.
    return statistics.mean(seconds[1:]), folder


def step_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in (folder / "step1").rglob("*") if path.is_file())


def time_diagnoses(bench: Bench, folders: dict[str, Path]) -> None:
    """Each run against a copy of itself, since a match has to look at every call."""
    jobs = [["diagnose", "-tp", path, "-gp", shutil.copytree(path, f"{path}.copy")] for path in folders.values()]
    times = medians(*(partial(bench.drift.median_time, job, None, 1) for job in jobs))
    for tool, job, seconds in zip(folders, jobs, times, strict=True):
        calls = bench.drift.ask(*job)["calls"]
        print(f"    diagnose after {NAMES[tool]} {seconds:.3f} s, {seconds / calls * 1e6:.1f} µs each of {calls} calls")


def recorder(bench: Bench) -> None:
    if not bench.options.torch_python:
        print("recorder: skipped, since TORCH_PYTHON is not given")
        return
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('msprobe'))"
    has_peer = subprocess.run([bench.options.torch_python, "-c", probe]).returncode == 0
    for width, tokens, steps in MODELS:
        plain, _ = run_steps(bench, "plain", width, tokens, steps)
        print(
            f"width {width}, {tokens} tokens: a plain step takes {plain * 1000:.0f} ms of CPU time, mean of {steps - 1}"
        )
        added, folders = {}, {}
        for tool in ["drift", *["statistics"] * has_peer, *["idle"] * (width == MODELS[0][0])]:
            seconds, folder = run_steps(bench, tool, width, tokens, steps)
            added[tool] = seconds - plain
            folders |= {} if tool == "idle" else {tool: folder}
            print(f"    {NAMES[tool]:31} adds {added[tool] * 1000:5.0f} ms; {step_bytes(folder) / 1e6:.2f} MB a step")
        if has_peer:
            print(f"    drift adds {added['drift'] / added['statistics']:.2f} times what msprobe does")
        if width == MODELS[0][0]:
            time_diagnoses(bench, folders)
        elif has_peer:
            whole = step_bytes(run_steps(bench, "tensor", width, tokens, 2)[1])
            print(
                f"    msprobe, tensors: {whole / 1e9:.2f} GB, or {whole / step_bytes(folders['drift']):.0f} recordings"
            )
        shutil.rmtree(bench.folder / "recorded")
