"""Turns a pair into dumps and a case.json, and runs each distinct job once."""

import hashlib
import json
import shutil
from pathlib import Path

import torch

from jobs import labels, outcomes
from jobs.launch import launch
from jobs.outcomes import Outcome
from jobs.pairs import Job, Pair

# A fault must move an outcome by this share. Above OBVIOUS, no run in bf16 is needed to tell that it is not faint.
LEAST_EFFECT = 1e-4
OBVIOUS = 0.3


def key(job: Job) -> str:
    return hashlib.sha256(repr(job).encode()).hexdigest()[:12]


class Maker:
    """`dumps/` holds the runs that cases name; `work/` holds the twins' dumps and every run's outcome."""

    def __init__(self, output: Path, fresh: bool) -> None:
        self.output, self.fresh = output, fresh
        self.made: set[Path] = set()
        for name in ("cases", "dumps", "work"):
            (output / name).mkdir(parents=True, exist_ok=True)

    def folder(self, job: Job) -> Path:
        published = self.output / "dumps" / key(job)
        return published if published.exists() else self.output / "work" / key(job)

    def publish(self, job: Job) -> str:
        self.folder(job).rename(self.output / "dumps" / key(job))
        return f"dumps/{key(job)}"

    def run(self, job: Job, record: bool = True) -> list[Outcome]:
        saved = self.output / "work" / f"{key(job)}{'' if record else '-unrecorded'}.pt"
        if not saved.exists() or (self.fresh and saved not in self.made):
            saved.unlink(missing_ok=True)
            folder = self.folder(job) if record else None
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
            torch.save(launch(job, folder), saved)
            self.made.add(saved)
        return torch.load(saved)

    def is_faint(self, pair: Pair, faulty: list[Outcome], twin: list[Outcome]) -> bool:
        precision = "bf16-autocast" if "autocast" in pair.target.precision else "bf16"
        rounded, exact = (self.run(pair.golden.but(precision=name), record=False) for name in (precision, "fp32"))
        return outcomes.is_faint(faulty, twin, rounded, exact)

    def make(self, pair: Pair) -> str:
        """Returns a line of evidence."""
        path = self.output / "cases" / pair.name / "case.json"
        shutil.rmtree(path.parent, ignore_errors=True)
        target, healthy = pair.target, self.run(pair.target)
        exact = pair.target.precision == pair.golden.precision == "fp32"
        evidence = "noise: " + outcomes.describe(outcomes.require_healthy(healthy, self.run(pair.golden), exact))
        noise = f"{pair.about} Precision: {pair.target.precision} against {pair.golden.precision}."
        case = {"about": f"No bug. {noise}", "culprits": [], "rank": None, "step": None, "visible_in": "statistics"}
        if fault := pair.fault:
            target = pair.target.but(**fault.changes)
            faulty = self.run(target)
            effect = outcomes.distances(faulty, healthy)
            if max(effect.values()) < LEAST_EFFECT:
                raise ValueError(f"the fault has no effect: {outcomes.describe(effect)}")
            found = labels.derive(fault, self.folder(target), self.folder(pair.target))
            case.update(about=f"{fault.about} {noise}", culprits=found.culprits, rank=fault.rank, step=found.step)
            if fault.source:
                case["source"] = fault.source
            if max(effect.values()) < OBVIOUS and self.is_faint(pair, faulty, healthy):
                case["faint"] = True
            evidence += f"; effect: {outcomes.describe(effect)}; {found.evidence}{'; faint' * ('faint' in case)}"
        case.update(target=self.publish(target), golden=self.publish(pair.golden))
        path.parent.mkdir()
        path.write_text(json.dumps(case, indent=1) + "\n")
        return evidence

    def retire_unused_dumps(self) -> None:
        """Moves the dumps that no case names any more back to `work/`."""
        cases = [json.loads(path.read_text()) for path in self.output.glob("cases/*/case.json")]
        used = {self.output / case[side] for case in cases for side in ("target", "golden")}
        for folder in set((self.output / "dumps").iterdir()) - used:
            folder.rename(self.output / "work" / folder.name)
