"""Derives a bug's culprits from its run and from a twin with the same noise and no bug."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from cases import NOISES

# Less than this is what reordering the same numbers can do to a bf16 statistic.
UNCHANGED = 0.008
# A bug must move a statistic of a culprit, or in a tensor dump its elements, by this share.
VISIBLE = 0.02
# It must also exceed the healthy difference from the golden run at that place by this factor.
ABOVE_NOISE = 3


@dataclass
class Step:
    folder: Path
    entries: dict
    parents: dict


def read_step(root, number):
    (folder,) = (root / f"step{number}").iterdir()
    entries = json.loads((folder / "dump.json").read_text())["data"]
    return Step(folder, entries, json.loads((folder / "construct.json").read_text()))


def tensors(value):
    if isinstance(value, dict) and "Norm" in value:
        return [value]
    if isinstance(value, dict):
        # Gradients are listed as they arrive, and autocast changes that order.
        value = [value[key] for key in sorted(value)]
    children = value if isinstance(value, list) else ()
    return [tensor for child in children for tensor in tensors(child)]


def results(entry):
    return tensors(entry.get("output", entry))


def is_finite(step):
    gradients = [entry for name, entry in step.entries.items() if ".parameters_grad." in name]
    return all(math.isfinite(float(tensor["Max"])) for tensor in tensors(gradients))


def require_same_start(healthy_root, golden_root, steps):
    """Up to rounding, the runs must start with the same weights and begin each step with the same input."""
    for number in range(steps):
        ours, theirs = (read_step(root, number).entries for root in (healthy_root, golden_root))
        pairs = {"the batch": [tensors(next(iter(entries.values()))["input_args"])[:1] for entries in (ours, theirs)]}
        if number == 0:
            for name, entry in theirs.items():
                if "parameters" in entry:
                    pairs[name] = [tensors(ours[name]["parameters"]), tensors(entry["parameters"])]
        for name, sides in pairs.items():
            if any(statistic_change(*pair) > UNCHANGED for pair in zip(*sides, strict=True)):
                raise ValueError(f"in step {number}, {name} is not as in the golden run")


def statistic_change(ours, theirs):
    if ours["shape"] != theirs["shape"]:
        return 1.0
    worst = 0.0
    for key in ("Max", "Min", "Mean", "Norm"):
        if str(ours[key]) == str(theirs[key]):
            continue
        if None in (ours[key], theirs[key]) or not math.isfinite(float(ours[key]) - float(theirs[key])):
            return 1.0
        spread = float(theirs["Norm"] or 0) / math.sqrt(math.prod(theirs["shape"]))
        scale = max(abs(ours[key]), abs(theirs[key]), spread if math.isfinite(spread) else 0)
        worst = max(worst, abs(ours[key] - theirs[key]) / (scale or 1))
    return worst


def result_pairs(name, faulty, twin):
    return zip(results(faulty.entries[name]), results(twin.entries.get(name, {})), strict=False)


def change(name, faulty, twin):
    if name not in twin.entries:
        return 1.0
    return max((statistic_change(*pair) for pair in result_pairs(name, faulty, twin)), default=0.0)


def element_change(name, faulty, twin):
    def load(step, tensor):
        return torch.load(step.folder / "dump_tensor_data" / tensor["data_name"]).detach().double()

    pairs = [(load(faulty, ours), load(twin, theirs)) for ours, theirs in result_pairs(name, faulty, twin)]
    return max((float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs), default=0.0)


def differing(faulty, twin):
    return [name for name, entry in faulty.entries.items() if json.dumps(entry) != json.dumps(twin.entries.get(name))]


def operation(name):
    return name.rsplit(".", 2)[0]


def calls_by_module(bug, step):
    """The calls directly inside each invocation of a faulty module, in the bug's direction."""
    direction = "backward" if bug.backward else "forward"
    path = rf"(?:{bug.where})\." if bug.where else ""
    pattern = re.compile(rf"Module\.{path}\w+\.{direction}\.\d+")
    modules = {name: [] for name in step.entries if pattern.fullmatch(name)}
    if not bug.where:
        modules[None] = []
    for name in step.entries:
        # The dumper's tree of the backward pass is loose; a call's forward twin says where it belongs.
        if name.endswith(direction):
            parent = step.parents.get(name.removesuffix(direction) + "forward")
            parent = parent and parent.replace(".forward.", f".{direction}.")
            if parent and pattern.fullmatch(parent):
                modules.setdefault(parent, []).append(name)
            elif parent is None and not bug.where:
                modules[None].append(name)
    return modules


def faulty_calls(bug, step, changed):
    modules = calls_by_module(bug, step)
    found = set()
    for call in bug.calls.split():
        if call == "parameters_grad":
            path = bug.where or ".*"
            found.update(name for name in changed if re.fullmatch(rf"Module\.(?:{path})\.\w+\.{call}\.\d+", name))
            continue
        groups = [[name for name in names if operation(name) == call.rstrip("*")] for names in modules.values()]
        if not any(groups):
            raise ValueError(f"{bug.where or 'the model'} makes no call to {call}")
        places = (group.index(name) for name in changed for group in groups if name in group)
        place = next(places, 0)
        for group in groups:
            found.update(group if call.endswith("*") else group[place : place + 1])
    return found, {name for name in modules if name in step.entries}


def noise_at(name, measure, case, twin, golden):
    """None where the runs' entries of that name need not hold the same numbers."""
    noise = NOISES[case.noise]
    rescaled = case.bug.backward and noise.target.loss_scale != noise.golden.loss_scale
    if rescaled or name not in twin.entries or name not in golden.entries:
        return None
    return measure(name, twin, golden)


def derive(case, faulty_root, twin_root, golden_root):
    """Returns the culprits in the dump's order, where the bug is visible, and a line of evidence."""
    bug, task = case.bug, case.task
    for earlier in range(bug.step):
        if differing(read_step(faulty_root, earlier), read_step(twin_root, earlier)):
            raise ValueError(f"step {earlier} differs before the bug is planted")
    faulty, twin = read_step(faulty_root, bug.step), read_step(twin_root, bug.step)
    changed = differing(faulty, twin)
    if not changed:
        raise ValueError("the bug leaves no trace")
    calls, modules = faulty_calls(bug, faulty, changed)
    first = changed[0]
    if calls and first not in calls:
        raise ValueError(f"{first} differs first, and is not among the faulty calls {sorted(calls)}")
    culprits = calls | {first} | (modules if bug.where else set())
    shown = next((name for name in changed if change(name, faulty, twin) > UNCHANGED), first)
    if task == "statistics":
        culprits.add(shown)
    size, place = max((change(name, faulty, twin), name) for name in (first, shown) if name in culprits)
    visible_in = "statistics" if size >= VISIBLE else "tensor"
    if task == "tensor":
        size, place = element_change(first, faulty, twin), first
    measure = element_change if task == "tensor" else change
    noise = noise_at(place, measure, case, twin, read_step(golden_root, bug.step))
    evidence = f"{size:.1%} at {place}, noise " + ("unknown" if noise is None else f"{noise:.2%}")
    if place != first:
        evidence += f", after {first}"
    if size < max(VISIBLE, ABOVE_NOISE * (noise or 0)):
        raise ValueError(f"the bug is too faint: {evidence}")
    return [name for name in faulty.entries if name in culprits], visible_in, evidence
