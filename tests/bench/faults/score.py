"""Runs `drift diagnose` on each case that a generator has written, and counts how the answers turn out."""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def grade(case: Json, answer: Json) -> str:
    verdict = answer.get("verdict") or "failed"
    if not case["culprits"]:
        return f"healthy, {'FALSE ALARM' if verdict == 'diverged' else verdict}"
    if verdict == "match":
        return "faint fault, match" if case.get("faint") else "fault, FALSE MATCH"
    if verdict != "diverged":
        return f"fault, {verdict}"
    is_named = any(
        first["op"] in case["culprits"] and all(case.get(key) in (None, first.get(key)) for key in ("rank", "step"))
        for first in answer["suspects"][:1]
    )
    return "fault, named first" if is_named else "fault, not named first"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="the generator's folder")
    parser.add_argument("--drift", default="build/drift", help="the program (default: %(default)s)")
    options, grades = parser.parse_args(), Counter()
    for path in sorted(options.out.glob("cases/*/case.json")):
        case = json.loads(path.read_text())
        runs = ["-tp", options.out / case["target"], "-gp", options.out / case["golden"]]
        done = subprocess.run([options.drift, "diagnose", *runs, "--json", "--private"], stdout=subprocess.PIPE)
        outcome = grade(case, json.loads(done.stdout or "{}"))
        grades[outcome] += 1
        print(f"{path.parent.name:48} {outcome}", flush=True)
    if not grades:
        parser.error(f"{options.out} has no cases/*/case.json")
    print(*(f"{count:4} {outcome}" for outcome, count in sorted(grades.items())), sep="\n")


if __name__ == "__main__":
    main()
