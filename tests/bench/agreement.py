"""Runs drift and msprobe on generated pairs of dumps, and prints every difference between their results."""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from agreement_jobs import JOBS, Case
from measure import Drift

# A note on a parameter that a vis.db shows as null raises its node's index, and the checker cannot see that note.
# A wrong verdict on any other parameter still shows, in its Result.
UNSEEN_NOTE = re.compile(r"precision_index: expected (0, got 0.5|0(.5)?, got 1)$")


def results(folder: Path) -> dict[str, Path]:
    """Without the mappings that -lm generates, which in msprobe overwrite each other."""
    paths = [path for path in folder.iterdir() if path.suffix != ".yaml"]
    return {re.sub(r"\d{14,}", "TS", path.name): path for path in paths}


def differences(tools: Path, ours: Path, theirs: Path, merged: bool) -> list[str]:
    """drift's merge keeps what msprobe's loses, so it need only hold msprobe's modules."""
    found, expected = results(ours), results(theirs)
    problems = [f"only one tool wrote {name}" for name in sorted(found.keys() ^ expected.keys())]
    if not found and not expected:
        problems.append("neither tool wrote anything")
    for name in sorted(found.keys() & expected.keys()):
        checker = tools / ("visdb-diff" if name.endswith(".db") else "table-diff")
        flags = [*["--covers"] * merged, *["--limit=1000"] * name.endswith(".db")]
        argv = [sys.executable, checker, *flags, expected[name], found[name]]
        done = subprocess.run(argv, capture_output=True, text=True)
        printed = (done.stdout + done.stderr).splitlines()
        lines = [line for line in printed if not UNSEEN_NOTE.search(line)]
        # A checker exits 1 when it prints differences, and 0 when there are none.
        if done.returncode != int(bool(printed)):
            lines.insert(0, f"{checker.name} ended with status {done.returncode}")
        if lines:
            problems.append("\n".join([f"{name}:", *lines[:20]]))
    return problems


def run_job(options: argparse.Namespace, root: Path, drift: Drift, commands: list[str]) -> list[str]:
    """Both tools run in `root`. In a command, {} is the folder of what the same tool wrote last."""
    problems = []
    for index, command in enumerate(commands):
        for tool, start in (("drift", drift.argv()), ("peer", options.peer)):
            words = command.format(f"{tool}{index - 1}").split()
            argv = [*start, *words, "-o", f"{tool}{index}"]
            done = subprocess.run(argv, cwd=root, env=drift.env, capture_output=True, text=True, errors="replace")
            if done.returncode:
                return [f"{tool} failed: {done.stdout[-500:]}{done.stderr[-500:]}"]
        folders = root / f"drift{index}", root / f"peer{index}"
        problems += differences(options.shared / "tools", *folders, merged="--rank_size" in command)
    return problems


def run_jobs(options: argparse.Namespace, folder: Path, drift: Drift) -> int:
    failures = 0
    for name, write_case in JOBS.items():
        if not re.search(options.only, name):
            continue
        root = folder / re.sub(r"\W+", "_", name)
        root.mkdir(parents=True)
        commands = write_case(Case(root, name.split()[0], options.pairs, f"{options.seed} {name}"))
        problems = run_job(options, root, drift, commands)
        print(f"{name}, {options.pairs} pairs: {len(problems)} files differ", *problems, sep="\n", flush=True)
        failures += len(problems)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--shared", type=Path, required=True, help="the folder with tools/")
    parser.add_argument("--peer", type=shlex.split, required=True, help="msprobe's command")
    parser.add_argument("--pairs", type=int, default=20, help="for each job (default: %(default)s)")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--only", default="", help="a pattern that selects jobs, such as 'md5 graph'")
    parser.add_argument(
        "--keep", type=lambda text: Path(text).resolve(), help="a new folder that keeps the dumps and results"
    )
    options = parser.parse_args()
    if not options.peer:
        parser.error("name msprobe's command with PEER=")
    if not (options.shared / "tools").exists():
        parser.error(f"the checkers in {options.shared}/tools are missing; name the conformance folder with SHARED=")

    with tempfile.TemporaryDirectory(prefix="drift-agreement-") as scratch:
        drift = Drift(options.build, Path(scratch))
        try:
            return int(run_jobs(options, options.keep or Path(scratch), drift) > 0)
        finally:
            drift.stop()


if __name__ == "__main__":
    sys.exit(main())
