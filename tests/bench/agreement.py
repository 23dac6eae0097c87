"""Runs drift and msprobe on generated pairs of dumps, and prints every difference between their results."""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Drift, wall_time
from random_dumps import write_pairs

JOBS = [
    ("statistics", "compare"),
    ("statistics", "compare --xlsx"),
    ("md5", "compare"),
    ("tensor", "compare"),
    ("statistics", "graph_visualize -oc"),
    ("statistics", "graph_visualize -fm"),
    ("md5", "graph_visualize"),
    ("tensor", "graph_visualize"),
]


def results(folder: Path) -> dict[str, Path]:
    return {re.sub(r"\d{14}", "TS", path.name): path for path in folder.iterdir()}


def differences(tools: Path, ours: Path, theirs: Path) -> list[str]:
    found, expected = results(ours), results(theirs)
    problems = [f"only one tool wrote {name}" for name in sorted(found.keys() ^ expected.keys())]
    for name in sorted(found.keys() & expected.keys()):
        checker = tools / ("visdb-diff" if name.endswith(".db") else "table-diff")
        done = subprocess.run([sys.executable, checker, expected[name], found[name]], capture_output=True, text=True)
        if done.returncode:
            problems.append(f"{name}: {done.stdout}{done.stderr}")
    return problems


def run_jobs(options: argparse.Namespace, folder: Path, drift: Drift) -> int:
    failures = 0
    for index, (mode, command) in enumerate(JOBS):
        if not re.search(options.only, f"{mode} {command}"):
            continue
        root = folder / str(index)
        write_pairs(root, mode, options.pairs, f"{options.seed} {index}")
        args = [*command.split(), "-tp", root / "target", "-gp", root / "golden"]
        wall_time(drift.argv(*args), root / "drift", env=drift.env)
        wall_time([*options.peer, *args], root / "peer")
        problems = differences(options.shared / "tools", root / "drift", root / "peer")
        print(
            f"{command}, {mode}, {options.pairs} pairs: {len(problems)} files differ", *problems, sep="\n", flush=True
        )
        failures += len(problems)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--shared", type=Path, required=True, help="the folder with tools/")
    parser.add_argument("--peer", type=shlex.split, required=True, help="msprobe's command")
    parser.add_argument("--pairs", type=int, default=50, help="for each job (default: %(default)s)")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--only", default="", help="a pattern that selects jobs, such as 'md5 graph'")
    parser.add_argument("--keep", type=Path, help="a new folder that keeps the dumps and results")
    options = parser.parse_args()
    if not options.peer:
        parser.error("name msprobe's command with PEER=")

    with tempfile.TemporaryDirectory(prefix="drift-agreement-") as scratch:
        drift = Drift(options.build, Path(scratch))
        try:
            return int(run_jobs(options, options.keep or Path(scratch), drift) > 0)
        finally:
            drift.stop()


if __name__ == "__main__":
    sys.exit(main())
