"""The CPU time that a job leaves on the head node, and its serial share. Run it as `make bench-slurm`.

All figures are CPU time, user and system, and the least of the runs. The head node's is that of drift, driftd, the
runner, sbatch and squeue, but not of Slurm's controller.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from two_nodes import BUILD, Cluster, wait_until

COMMANDS = ("compare", "compare -da", "graph_visualize", "diagnose")
NODE_COUNTS = (16, 128)
HEAD_SHARE_TARGET = 0.05

# It holds the join back from the array, so that a task of its own does it, and times every task.
TIMING_SBATCH = """#!/bin/bash
options=("${@:1:$#-3}") call=("${@: -3}")
if [[ "${options[*]}" == *--array=0-* ]]; then role=units; touch "${call[2]}/joining"; else role=join; fi
PATH=${PATH#*:} exec sbatch "${options[@]}" "${0%/*}/timed" "${0%/*}/$role" "${call[@]}"
"""
TIMED = """#!/bin/bash
TIMEFORMAT='%3U %3S'
{ time sh "${@:2}"; } 2>>"$1"
"""


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def head_seconds(arguments: list[str], scratch: Path, path: str = os.environ["PATH"]) -> float:
    """Runs one job on a daemon of its own."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder, before = Path(name), children_seconds()
        socket = folder / "socket"
        (folder / "empty.conf").touch()
        options = ["--socket", socket, "--state-dir", folder / "state", "--config", folder / "empty.conf"]
        daemon = subprocess.Popen([BUILD / "driftd", *options], stderr=subprocess.DEVNULL, process_group=0)
        wait_until(socket.exists)
        command = [BUILD / "drift", "--socket", socket, *arguments]
        done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        runners = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split()
        wait_until(lambda: not any(Path("/proc", pid).exists() for pid in runners))  # Only then do they count.
        daemon.terminate()
        daemon.wait()
        assert done.returncode in (0, 3), done.stderr
        return children_seconds() - before


def task_seconds(arguments: list[str], scratch: Path, cluster: Cluster) -> tuple[float, float]:
    """Of the units, and of the join."""
    folder = cluster.folder()
    for name, text in (("sbatch", TIMING_SBATCH), ("timed", TIMED)):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    head_seconds(arguments, scratch, f"{folder}:{os.environ['PATH']}")
    wait_until(lambda: not cluster.queue())
    units, join = (sum(map(float, (folder / role).read_text().split())) for role in ("units", "join"))
    return units, join


def measure(command: str, dumps: Path, scratch: Path, cluster: Cluster, runs: int) -> bool:
    local = [*command.split(), "-tp", str(dumps / "target"), "-gp", str(dumps / "golden")]
    local += [] if command == "diagnose" else ["-o", "out"]
    split = [*local, "--executor", "slurm", "--slurm-tasks", "2"]

    def least(once: Callable[[], float]) -> float:
        return min(once() for _ in range(runs))

    whole, head = least(lambda: head_seconds(local, scratch)), least(lambda: head_seconds(split, scratch))
    units, join = map(min, zip(*(task_seconds(split, scratch, cluster) for _ in range(runs)), strict=True))
    serial = head + join
    predictions = " | ".join(f"{whole / (serial + units / nodes):.0f}x" for nodes in NODE_COUNTS)
    figures = f"{whole:.2f} s | {head:.3f} s | {head / whole:.1%} | {units:.2f} s | {join:.3f} s"
    print(f"| `{command}` | {figures} | {serial / (serial + units):.1%} | {predictions} |", flush=True)
    return head / whole < HEAD_SHARE_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dumps", type=Path, required=True, help="a folder with target/ and golden/")
    parser.add_argument("--scratch", type=Path, default=Path("/dev/shm"), help="where results are written")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=COMMANDS, action="append")
    options = parser.parse_args()
    cluster = Cluster()
    scratch = Path(tempfile.mkdtemp(dir=options.scratch))
    predicted = " | ".join(f"Predicted on {nodes} nodes" for nodes in NODE_COUNTS)
    print(f"| Command | Local | Head node | Of local | Units | Join | Serial share | {predicted} |")
    print("|---" * (7 + len(NODE_COUNTS)) + "|")
    try:
        met = [
            measure(name, options.dumps.resolve(), scratch, cluster, options.runs) for name in options.only or COMMANDS
        ]
    finally:
        cluster.close()
        shutil.rmtree(scratch)
    if not all(met):
        print(f"The head node's share is not under {HEAD_SHARE_TARGET:.0%} for every command.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
