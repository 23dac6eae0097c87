"""Makes up pairs of dumps: a random model with awkward values, and a copy with random differences.

They hold nothing on which drift departs from msprobe on purpose, so the two tools must agree on every cell.
"""

import copy
import json
import math
import random
import sys
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from tensor_files import pt

APIS = [
    *("Torch.add", "Torch.matmul", "Functional.linear", "Functional.softmax", "Tensor.view", "Tensor.__mul__"),
    *("Torch.empty", "Tensor.to", "Tensor.__setitem__", "NPU.npu_rms_norm", "Aten.mm.default", "VF.lstm"),
    *("Distributed.all_to_all_single", "Distributed._all_gather_base"),
]
MODULES = ["fc", "attn", "qkv", "gate_up", "mlp", "0", "1", "norm"]
ODD_MODULES = ["a b", "层"]  # Not in tensor mode: msprobe does not open files with such names.
DTYPES = ["torch.float32"] * 4 + ["torch.bfloat16", "torch.float16", "torch.float64", "torch.int64", "torch.bool"]
STATISTICS = ("Max", "Min", "Mean", "Norm")
ODD_NUMBERS = [math.nan, math.inf, -math.inf, None, 1e-30, 3e38]


class Model:
    """One rank's ops in the order of execution, their parents and their stacks."""

    def __init__(
        self, chance: random.Random, mode: str, odd_numbers: list = ODD_NUMBERS, apis: list[str] = APIS, depth: int = 2
    ) -> None:
        """`depth` is how far lists and maps nest inside an argument."""
        self.chance, self.mode = chance, mode
        self.odd_numbers, self.apis, self.depth = odd_numbers, apis, depth
        self.ops, self.parents, self.stacks, self.calls = {}, {}, {}, {}
        for _ in range(chance.randint(1, 2)):
            self.run_backward([self.module([], None), *self.children([], None)], None)

    def number(self) -> float | None:
        if self.chance.random() < 0.04:
            return self.chance.choice(self.odd_numbers)
        return self.chance.uniform(-1, 1) * 10.0 ** self.chance.randint(-6, 6)

    def tensor(self) -> dict:
        chance, dtype = self.chance, self.chance.choice(DTYPES)
        values = [self.number() for _ in STATISTICS]
        if dtype == "torch.bool":
            values = [True, chance.random() < 0.5, None, None]
        elif dtype == "torch.int64":
            values = [chance.randint(1, 1000), chance.randint(-9, -1), None, None]
        shape = [chance.randint(1, 3) for _ in range(chance.randint(0, 3))]
        leaf = {"type": "torch.Tensor", "dtype": dtype, "shape": shape, **dict(zip(STATISTICS, values, strict=True))}
        leaf["requires_grad"] = chance.random() < 0.5
        return leaf | ({"md5": f"{chance.getrandbits(31) | 0xA0000000:08x}"} if self.mode == "md5" else {})

    def value(self, depth: int = 0) -> object:
        chance = self.chance
        kinds = [
            *[self.tensor] * 10,
            lambda: None,
            lambda: {"type": "int", "value": chance.choice([1, -1, 7, 2**40])},
            lambda: {"type": "float", "value": chance.choice([0.5, 1e-5, 2.0, math.inf])},
            lambda: {"type": "bool", "value": chance.random() < 0.5},
            lambda: {"type": "str", "value": chance.choice(["mean", "none", "a,b", 'say "x"', "é", "cuda", "3"])},
            lambda: {"type": "slice", "value": [chance.choice([None, 1]), chance.choice([None, 2**63 - 1]), None]},
            lambda: {"type": "ellipsis", "value": "..."},
            lambda: {"type": "torch.Size", "value": [chance.randint(1, 3), 4]},
            lambda: {"type": "torch.dtype", "value": chance.choice(DTYPES)},
            lambda: {"type": "torch.device", "value": chance.choice(["cpu:None", "cuda:0", "npu:1"])},
            lambda: {"type": "torch.memory_format", "format": "contiguous_format"},
            lambda: {"type": "torch.ProcessGroup", "group_ranks": [0, chance.randint(1, 2)], "group_id": "1"},
        ]
        if depth < self.depth:
            kinds += [lambda: self.values(depth + 1), lambda: dict(zip("xy", self.values(depth + 1), strict=False))]
        return chance.choice(kinds)()

    def values(self, depth: int = 0) -> list:
        return [self.value(depth) for _ in range(self.chance.randint(0, 3))]

    def call_number(self, stem: str) -> int:
        self.calls[stem] = self.calls.get(stem, -1) + 1
        return self.calls[stem]

    def record_forward(self, name: str) -> dict:
        keywords = self.chance.sample(["dim", "mask", "bias", "src"], self.chance.randint(0, 2))
        arguments = {key: {"type": "int", "value": 1} if key == "src" else self.value() for key in keywords}
        outputs = [self.tensor(), *self.values()[:1]]
        self.ops[name] = {"input_args": self.values(), "input_kwargs": arguments, "output": outputs}
        self.stacks[name] = [f"File /src/net.py, line {self.chance.randint(1, 9)}, in forward, \n y = f(x, 'a')"]
        return self.ops[name]

    def api(self, parent: str | None) -> tuple:
        stem = self.chance.choice(self.apis)
        name = f"{stem}.{self.call_number(stem)}.forward"
        self.parents[name] = parent
        self.record_forward(name)
        return name, []

    def module(self, path: list[str], parent: str | None) -> tuple:
        path = [*path, self.chance.choice(MODULES + ([] if self.mode == "tensor" else ODD_MODULES))]
        stem = f"Module.{'.'.join(path)}.{'Linear' if len(path) > 1 else 'Block'}"
        name = f"{stem}.forward.{self.call_number(stem)}"
        self.parents[name] = parent
        children, op = self.children(path, name), self.record_forward(name)
        if self.chance.random() < 0.5:
            op["parameters"] = {"weight": self.tensor(), "bias": self.tensor()}
        return name, children

    def children(self, path: list[str], parent: str | None) -> list[tuple]:
        nested = [len(path) < 3 and self.chance.random() < 0.35 for _ in range(self.chance.randint(1, 4))]
        return [self.module(path, parent) if is_module else self.api(parent) for is_module in nested]

    def run_backward(self, calls: list[tuple], parent: str | None) -> None:
        for forward, children in reversed(calls):
            if self.chance.random() < 0.2:
                continue
            name = forward.replace(".forward", ".backward")
            self.parents[name] = self.chance.choice([parent, parent, None])
            self.run_backward(children, name)
            self.ops[name] = {
                "input": [self.tensor()],
                "output": [self.tensor(), self.chance.choice([None, self.tensor()])],
            }
            if "parameters" in self.ops[forward]:
                gradients = {"weight": [self.tensor()], "bias": [self.tensor()]}
                self.ops[forward.replace(".forward", ".parameters_grad")] = gradients

    def disturb_tensor(self, leaf: dict) -> None:
        chance = self.chance
        scale = 1 + chance.choice([0, 0, 1e-7, 1e-3, 0.05, 0.3, 2, -0.9])
        for key in STATISTICS:
            if isinstance(leaf[key], float):
                leaf[key] = self.number() if chance.random() < 0.05 else leaf[key] * scale
        if chance.random() < 0.15:
            other = self.tensor()
            key = chance.choice([key for key in ("dtype", "shape", "requires_grad", "md5") if key in leaf])
            leaf[key] = other[key]

    def disturb(self, value: object) -> None:
        if isinstance(value, dict) and "dtype" in value:
            self.disturb_tensor(value)
        elif isinstance(value, list):
            for item in value:
                self.disturb(item)
            if self.chance.random() < 0.1:
                value[-1:] = [self.value(1) for _ in range(self.chance.randint(0, 2))]
        elif isinstance(value, dict) and "type" not in value:
            for item in value.values():
                self.disturb(item)

    def variant(self, drop_share: float = 0.08) -> "Model":
        other = copy.copy(self)
        other.ops, other.parents = copy.deepcopy(self.ops), dict(self.parents)
        for name, op in list(other.ops.items()):
            if not name.startswith("Module.") and self.chance.random() < drop_share:
                del other.ops[name], other.parents[name]
            elif ".parameters_grad" in name:
                self.disturb([gradients[0] for gradients in op.values()])
            else:
                self.disturb(op)
        return other

    def drop(self, names: list[str]) -> None:
        for name in names:
            del self.ops[name]
            self.parents.pop(name, None)
        self.parents = {name: None if parent in names else parent for name, parent in self.parents.items()}

    def rename(self, new_name: Callable[[str], str]) -> None:
        self.ops = {new_name(name): op for name, op in self.ops.items()}
        self.stacks = {new_name(name): frames for name, frames in self.stacks.items()}
        self.parents = {new_name(name): parent and new_name(parent) for name, parent in self.parents.items()}

    def save_tensors(self, folder: Path, name: str, value: object) -> None:
        """Both sides draw a tensor's elements from its name, and then scale them apart."""
        if isinstance(value, dict) and "dtype" in value:
            value["data_name"] = f"{name}.pt"
            same = random.Random(name)
            scale = 1 + self.chance.choice([0, 1e-4, 3e-3, 0.5])
            numbers = [same.choice([0, *[same.gauss(0, 9)] * 9]) * scale for _ in range(math.prod(value["shape"]))]
            if self.chance.random() < 0.05:
                numbers[0] = self.chance.choice([math.nan, math.inf, -1.0])
            dtype = value["dtype"].removeprefix("torch.")
            if dtype in ("int64", "bool"):
                dtype, numbers = "int64", [int(number) if math.isfinite(number) else 0 for number in numbers]
            (folder / value["data_name"]).write_bytes(pt(numbers, value["shape"], dtype))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self.save_tensors(folder, name if ".parameters_grad" in name else f"{name}.{index}", item)
        elif isinstance(value, dict) and "type" not in value:
            for key, item in value.items():
                part = {"input_args": "input", "input_kwargs": "kwargs"}.get(key, key)
                self.save_tensors(folder, f"{name}.{part}", item)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        header = {"task": "statistics", "level": "mix", "framework": "pytorch", "dump_data_dir": None}
        if self.mode == "tensor":
            header |= {"task": "tensor", "dump_data_dir": str(folder / "dump_tensor_data")}
            (folder / "dump_tensor_data").mkdir()
            for name, op in self.ops.items():
                self.save_tensors(folder / "dump_tensor_data", name, op)
        stacks = {str(index): [[name], frames] for index, (name, frames) in enumerate(self.stacks.items())}
        for name, content in (("dump", header | {"data": self.ops}), ("construct", self.parents), ("stack", stacks)):
            (folder / f"{name}.json").write_text(json.dumps(content, indent=1))


def make_pairs(mode: str, count: int, seed: str, drop_share: float = 0.08, **options: object) -> list[list[Model]]:
    """Each is a target and its golden run. `options` are those of Model."""
    pairs = []
    for index in range(count):
        model = Model(random.Random(f"{seed} {index}"), mode, **options)
        pairs.append([model, model.variant(drop_share)])
        model.chance.shuffle(pairs[-1])
    return pairs


def write_pairs(root: Path, pairs: list[list[Model]]) -> None:
    """Unrelated pairs as the ranks of root/target and root/golden, so that msprobe starts only once."""
    for rank, sides in enumerate(pairs):
        for side, name in zip(sides, ("target", "golden"), strict=True):
            side.write(root / name / f"rank{rank}")
