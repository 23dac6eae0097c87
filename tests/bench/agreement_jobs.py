"""The jobs of agreement.py. Each writes its input, and returns the commands that both tools run on it.

Where msprobe is wrong (docs/from-msprobe.md), the input steers clear, and a comment says of what.
"""

import json
import math
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from random_dumps import APIS, Model, make_pairs, write_pairs

from sharded import Job, layout_flags, mapped  # isort: skip (random_dumps puts its folder on the path)

PAIR = "-tp target -gp golden"
FINITE = [None, 1e-30, 3e38]
COMPUTE_APIS = [api for api in APIS if not api.startswith("Distributed.")]
# The golden run's names, and the target's.
CHILDREN = {"fc": "proj", "attn": "attention", "mlp": "ffn", "norm": "ln"}


@dataclass
class Case:
    root: Path
    mode: str
    count: int
    seed: str

    def pairs(self, **options: object) -> list[list[Model]]:
        return make_pairs(self.mode, self.count, self.seed, **options)

    def save(self, content: object) -> str:
        """JSON is YAML too."""
        (self.root / "given.yaml").write_text(json.dumps(content, indent=1, ensure_ascii=False))
        return "given.yaml"


def plain(command: str, case: Case) -> list[str]:
    write_pairs(case.root, case.pairs())
    return [f"{command} {PAIR}"]


def renumbered(case: Case) -> list[str]:
    """After a call that only one run makes, msprobe's -fm pairs the wrong calls. So only their numbers differ here."""
    pairs = case.pairs(drop_share=0)
    for target, _ in pairs:
        target.rename(partial(re.sub, r"\.(\d+)(?=\.(forward|backward)$)", lambda found: f".{int(found[1]) + 1000}"))
    write_pairs(case.root, pairs)
    return [f"graph_visualize {PAIR} -fm"]


def merged_results(case: Case) -> list[str]:
    config = case.save({"api": ["Torch.add", "Functional.linear", "Distributed.all_to_all_single", "Linear"]})
    return [*plain("compare --xlsx", case), f"merge_result -i {{}} -config {config}"]


def pairs_for_mapping(case: Case) -> list[list[Model]]:
    """Under a mapping, msprobe pairs backward calls wrongly unless they come in the order of their numbers."""
    pairs = case.pairs()
    for side in (side for pair in pairs for side in pair):
        seen = Counter()
        for name in [name for name in side.ops if ".backward" in name]:
            stem, number = re.fullmatch(r"(.*)\.(\d+)", name.replace(".backward", "")).groups()
            if int(number) == seen[stem]:
                seen[stem] += 1
            else:
                side.drop([name])
    return pairs


def write_renamed(case: Case, pairs: list[list[Model]]) -> None:
    def new_name(name: str) -> str:
        own = CHILDREN | {"Linear": "Dense"}
        return ".".join(own.get(part, part) for part in name.split("."))

    for target, _ in pairs:
        target.rename(new_name)
    write_pairs(case.root, pairs)


def data_mapping(case: Case) -> list[str]:
    pairs, chance, entries = pairs_for_mapping(case), random.Random(case.seed), {}
    for pair in pairs:
        rows = [
            [f"{op}.{slot}" for op in side.ops if ".parameters_grad" not in op for slot in ("input.0", "output.0")]
            for side in pair
        ]
        entries |= {chance.choice(rows[0]): chance.choice([*rows[1], "N/A"]) for _ in range(6)}
    write_pairs(case.root, pairs)
    return [f"compare {PAIR} -dm {case.save(entries)}"]


def cell_mapping(case: Case) -> list[str]:
    write_renamed(case, pairs_for_mapping(case))
    entries = {"proj.Block": "fc.Block", "Dense": "Linear"} | {f"{own}.": f"{name}." for name, own in CHILDREN.items()}
    return [f"compare {PAIR} -cm {case.save(entries)}"]


def layer_mapping(case: Case) -> list[str]:
    """In tables, msprobe applies -lm and -am only to MindSpore dumps, and needs MindSpore installed to read those."""
    pairs = case.pairs()
    for side in (side for pair in pairs for side in pair):  # msprobe loses the gradients of a renamed module.
        side.drop([name for name in side.ops if ".parameters_grad" in name])
    write_renamed(case, pairs)
    rules = {own: name for name, own in CHILDREN.items()}
    return [f"graph_visualize {PAIR} -lm {case.save(dict.fromkeys(('TopLayer', 'Block', 'Dense'), rules))}"]


def open_with_a_reduction(pairs: list[list[Model]]) -> None:
    """So that the search reaches its last step. The middle one, during communication, is drift's own."""
    statistics = {"Max": 1.0, "Min": 0.0, "Mean": 0.5, "Norm": 1.0, "requires_grad": False}
    name = "Distributed.all_reduce.0.forward"
    for side in (side for pair in pairs for side in pair):
        leaf = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], **statistics}
        leaf |= {"md5": "a0000000"} if side.mode == "md5" else {}
        side.ops = {name: {"input_args": [leaf], "input_kwargs": {}, "output": [leaf]}} | side.ops
        side.parents = {name: None} | side.parents


def search(command: str, after_communication: bool, case: Case, **options: object) -> list[str]:
    pairs = case.pairs(apis=COMPUTE_APIS if after_communication else APIS, **options)
    for side in (side for pair in pairs for side in pair if "-da" in command):
        side.drop([name for name in side.ops if ".parameters_grad" in name])
    if after_communication:
        open_with_a_reduction(pairs)
    write_pairs(case.root, pairs)
    return [command]


# msprobe's -da overlooks NaN and parameter gradients, and its overflow_check whatever is nested.
first_difference = partial(search, f"compare {PAIR} -da", odd_numbers=FINITE)
overflow = partial(search, "overflow_check -i target", odd_numbers=[math.nan, math.inf, -math.inf], depth=0)


def layouts(target: Job, golden: Job, case: Case) -> list[str]:
    """Each data-parallel replica is a pair, with a batch and a fault of its own."""
    chance, faults = random.Random(case.seed), {}
    for rank in range(target.tp * target.pp * case.count):
        site = chance.choice(["weight", "norm", "activation", "term", "sent", "reduce", "gradient"])
        factor = chance.choice([1 + 1e-7, 1.001, 1.3, -4, 0])
        faults[site, chance.randrange(target.layers), rank] = partial(mapped, partial(float.__mul__, float(factor)))
    target, golden = (replace(job, task=case.mode, dp=case.count) for job in (replace(target, faults=faults), golden))
    target.write(case.root / "target")
    golden.write(case.root / "golden")
    for file in case.root.rglob("dump.json"):  # msprobe shows the first stage's output for that of the whole decoder.
        dump = json.loads(file.read_text())
        dump["data"] = {name: op for name, op in dump["data"].items() if ".decoder.Block." not in name}
        file.write_text(json.dumps(dump))
    return [f"graph_visualize -tp target/step0 -gp golden/step0 {layout_flags(target, golden)}"]


def awkward_slices(case: Case) -> list[str]:
    """Random models in place of Megatron's, each on two ranks that disagree at random."""
    # msprobe takes two equal infinities for slices, and pairs the wrong calls after one that only one run makes.
    pairs = case.pairs(apis=COMPUTE_APIS, odd_numbers=FINITE, drop_share=0)
    write_pairs(case.root, [sides for pair in pairs for sides in (pair, [side.variant() for side in pair])])
    return [f"graph_visualize {PAIR} --rank_size {2 * case.count} {2 * case.count} --tp 2 2 --pp 1 1"]


# A name starts with the kind of dump.
JOBS: dict[str, Callable[[Case], list[str]]] = {
    "statistics compare": partial(plain, "compare"),
    "md5 compare": partial(plain, "compare"),
    "tensor compare": partial(plain, "compare"),
    "statistics compare --xlsx, merge_result": merged_results,
    "tensor compare --xlsx, merge_result": merged_results,
    "statistics compare -dm": data_mapping,
    "statistics compare -cm": cell_mapping,
    "statistics compare -da": partial(first_difference, False),
    "md5 compare -da, after communication": partial(first_difference, True),
    "statistics overflow_check": partial(overflow, False),
    "statistics overflow_check, after communication": partial(overflow, True),
    "statistics graph_visualize -oc": partial(plain, "graph_visualize -oc"),
    "statistics graph_visualize -fm": renumbered,
    "statistics graph_visualize -lm": layer_mapping,
    "md5 graph_visualize": partial(plain, "graph_visualize"),
    "tensor graph_visualize": partial(plain, "graph_visualize"),
    "statistics merge of TP2 x PP2 against one device": partial(layouts, Job(tp=2, pp=2, layers=2), Job(layers=2)),
    "statistics merge of PP2 x VPP2 against TP2": partial(layouts, Job(pp=2, vpp=2), Job(tp=2, sequence_parallel=True)),
    "statistics merge of random models, TP2": awkward_slices,
}
