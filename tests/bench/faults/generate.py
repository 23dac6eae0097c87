"""Makes a set of dump pairs, with one planted bug each or none, for scoring a fault localiser."""

import argparse
import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import culprits
import torch
import training
from cases import NOISES

SETS = {
    "first": ("seq2seq", "unet", "statespace", "recommender", "graph"),
    "second": ("windows", "towers", "mobile", "speech", "policy"),
    "third": ("library",),
    "fourth": ("trained",),
}


def architectures(modules):
    """A module is one architecture, unless it lists several."""
    for name in modules:
        module = importlib.import_module(f"models.{name}")
        yield from getattr(module, "ARCHITECTURES", {name: module}).items()


def healthy_folder(parent, prefix, precision, case):
    return parent / f"{prefix}-{precision.name}-{case.task}-{case.steps}steps-seed{case.seed}"


def healthy_run(parent, prefix, architecture, precision, case, variant=None):
    """Dumps the run unless an earlier case has."""
    folder = healthy_folder(parent, prefix, precision, case)
    if not folder.exists():
        training.dump(folder, architecture, precision, case, variant)
    return folder


def require_finite(folder, steps):
    if not all(culprits.is_finite(culprits.read_step(folder, step)) for step in range(steps)):
        raise ValueError(f"the healthy run {folder.name} has gradients that are not finite")


def make_case(output, twins, model, architecture, case):
    name, noise, bug = f"{model}-{case.name}", NOISES[case.noise], case.bug
    target = output / "dumps" / name
    golden = healthy_run(output / "dumps", f"golden-{model}", architecture, noise.golden, case)
    training.dump(target, architecture, noise.target, case, case.variant, bug)
    if not bug and not case.variant and not (later := healthy_folder(twins, model, noise.target, case)).exists():
        later.symlink_to(target)
    twin = (
        healthy_run(twins, name if case.variant else model, architecture, noise.target, case, case.variant)
        if bug
        else target
    )
    require_finite(golden, case.steps)
    require_finite(twin, case.steps)
    culprits.require_same_start(twin, golden, case.steps)
    names, visible_in, evidence = culprits.derive(case, target, twin, golden) if bug else ([], "statistics", "healthy")
    harmless = f"{noise.about}; {case.variant.about}" if case.variant else noise.about
    description = {
        "about": f"{bug.about if bug else 'No bug.'} Noise: {harmless}.",
        "target": str(target.relative_to(output)),
        "golden": str(golden.relative_to(output)),
        "culprits": names,
        "rank": None,
        "step": bug.step if bug else None,
        "visible_in": visible_in,
    }
    (output / "cases" / name).mkdir(parents=True)
    (output / "cases" / name / "case.json").write_text(json.dumps(description, indent=1) + "\n")
    return evidence


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("output", type=Path, help="gets cases/ and dumps/; cases that it already has are kept")
    parser.add_argument("--only", default="", help="make only the cases whose name starts with this")
    args = parser.parse_args()
    output = args.output.resolve()
    (output / "dumps").mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    failures = 0
    with tempfile.TemporaryDirectory() as twins:
        for model, architecture in architectures(SETS[args.set]):
            for case in architecture.CASES:
                name = f"{model}-{case.name}"
                if not name.startswith(args.only) or (output / "cases" / name).exists():
                    continue
                shutil.rmtree(output / "dumps" / name, ignore_errors=True)
                try:
                    print(f"{name:40} {make_case(output, Path(twins), model, architecture, case)}", flush=True)
                except (LookupError, RuntimeError, ValueError) as error:
                    print(f"{name:40} FAILED: {error}", file=sys.stderr, flush=True)
                    failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
