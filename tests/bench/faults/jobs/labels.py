"""Derives a fault's culprits from its dump and its twin's."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from culprits import UNCHANGED, Step, results, statistic_change, tensors

from jobs.pairs import Fault

# A run and its twin round alike, but for the order of a few sums.
SAME = 1e-5
# These may hold uninitialised memory, or a buffer that a collective is still filling.
UNSTABLE = re.compile(r"^Distributed\.|\.(empty\w*|split\w*|narrow|view|copy_|_foreach_copy_|as_strided)\.\d")
WHOLE_MODEL = re.compile(r"(For[A-Z]\w+|OptimizedModule|DistributedDataParallel)\.\w+\.\d+$")


@dataclass
class Labels:
    culprits: list[str]
    step: int | None
    evidence: str


@dataclass
class Comparison:
    """One rank's step, with and without the fault."""

    faulty: Step
    twin: Step

    def change(self, name: str) -> float:
        if name not in self.twin.entries:
            return 1.0
        pairs = zip(results(self.faulty.entries[name]), results(self.twin.entries[name]), strict=False)
        return max((statistic_change(*pair) for pair in pairs), default=0.0)

    def changed(self) -> list[str]:
        return [name for name in self.faulty.entries if not UNSTABLE.search(name) and self.change(name) > SAME]

    def holder(self, name: str) -> str | None:
        """The dumper's tree of the backward pass is loose; a call's forward twin says where it belongs."""
        parent = self.faulty.parents.get(name.replace(".backward", ".forward"))
        parent = parent[0] if isinstance(parent, list) else parent
        return parent.replace(".forward.", ".backward.") if parent and ".backward" in name else parent

    def ancestry(self, name: str | None) -> Iterator[str]:
        while name:
            yield name
            name = self.holder(name)

    def with_other_weights(self) -> list[str]:
        """The modules whose weights differ, and their calls that take those weights."""
        norms = {}
        for name, entry in self.faulty.entries.items():
            ours, theirs = (tensors(side.get("parameters")) for side in (entry, self.twin.entries.get(name, {})))
            if moved := {a["Norm"] for a, b in zip(ours, theirs, strict=False) if statistic_change(a, b) > SAME}:
                norms[name] = moved
        return [
            name
            for name, entry in self.faulty.entries.items()
            if name in norms
            or any(tensor["Norm"] in norms.get(self.holder(name), ()) for tensor in tensors(entry.get("input_args")))
        ]

    def at_fault(self, fault: Fault) -> list[str]:
        """The faulty calls, their modules, and the first entries to show the effect, which come first."""
        changed, direction = self.changed(), "backward" if fault.backward else "forward"
        entry = "backward|parameters_grad" if fault.backward else "forward"
        place = re.compile(rf"\.(?:{fault.where})\.\w+\.(?:{entry})\.\d+$")

        def is_faulty_call(name: str) -> bool:
            if ".parameters_grad." in name:
                return "parameters_grad" in fault.calls and bool(place.search(name))
            holder = self.holder(name)
            held = holder and place.search(holder) if fault.where else not holder or WHOLE_MODEL.search(holder)
            return bool(held and re.fullmatch(rf"\w+\.(?:{fault.calls})\.\d+\.{direction}", name))

        found = [name for name in changed if is_faulty_call(name)]
        if fault.where:
            names = list(self.faulty.entries)
            inside = [name for name in names if any(place.search(above) for above in self.ancestry(name))]
            if not inside or not (touched := [name for name in changed if name in set(inside)]):
                return []
            found += [above for name in touched for above in self.ancestry(name) if place.search(above)]
            changed = changed[changed.index(touched[0]) :]
        shown = [name for name in changed if name in self.twin.entries and self.change(name) > UNCHANGED]
        first = changed[:1] + shown[:1]
        holders = [self.holder(name) for name in first + found if not name.startswith("Module.")]
        return [name for name in first + found + holders if name in self.faulty.entries]


def read(root: Path) -> dict[int, dict[int, Step]]:
    """The dump by step and rank."""
    steps: dict[int, dict[int, Step]] = {}
    for path in root.glob("step*/*/dump.json"):
        folder = path.parent
        rank = int(folder.name.removeprefix("rank") or 0) if folder.name.startswith("rank") else 0
        parents = json.loads((folder / "construct.json").read_text() or "{}")
        step = Step(folder, json.loads(path.read_text())["data"], parents)
        steps.setdefault(int(folder.parent.name.removeprefix("step")), {})[rank] = step
    return dict(sorted(steps.items()))


def derive(fault: Fault, faulty_root: Path, twin_root: Path) -> Labels:
    twin, found = read(twin_root), {}
    steps = {
        number: [
            Comparison(step, twin[number][rank]) for rank, step in sorted(ranks.items()) if fault.rank in (None, rank)
        ]
        for number, ranks in read(faulty_root).items()
    }
    for number, ranks in steps.items():
        if fault.weights and (names := [name for rank in ranks for name in rank.with_other_weights()]):
            found[number] = names
            break
        names = [name for rank in ranks for name in rank.faulty.entries if re.fullmatch(fault.also, name)]
        if not found and not fault.listed and (fault.calls or not fault.weights):
            names = [name for rank in ranks for name in rank.at_fault(fault)] + names
        if names:
            found[number] = names
            if not fault.weights:
                break
    if not found:
        raise ValueError("the fault leaves no trace in the dump")
    culprits = list(dict.fromkeys(name for names in found.values() for name in names))
    last = max(found)
    size = max(rank.change(name) for rank in steps[last] for name in found[last] if name in rank.faulty.entries)
    evidence = f"{len(culprits)} culprits in steps {list(found)}, moved by up to {size:.2%}"
    return Labels(culprits, min(found) if len(found) == 1 else None, evidence)
