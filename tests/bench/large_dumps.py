"""Writes a target and a golden run of a GPT in msprobe's format, as OUT/{target,golden}/stepN/rankN.

An even number of ranks forms tensor-parallel pairs, which are data-parallel to each other. The runs differ by rounding,
and by a GELU that gives three times too much on one rank in the last step. OUT/fault.json names it.
"""

import argparse
import json
import math
import multiprocessing
import os
import struct
import sys
from array import array
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from large_model import Content, Gpt, Group, Op, Reach, Tensor

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from tensor_files import elements, write_pt


class Size(NamedTuple):
    ranks: int = 1
    steps: int = 1
    layers: int = 2
    micro_batches: int = 1
    hidden: int = 4096  # A multiple of 128.
    saves_tensors: bool = False


PRESETS = {
    "small": Size(layers=20, micro_batches=4),
    "medium": Size(ranks=8, layers=40, micro_batches=8),
    "large": Size(ranks=8, layers=80, micro_batches=40),
    "wide": Size(ranks=1024, layers=8, micro_batches=2),
    "tensor": Size(hidden=1792, saves_tensors=True),
}
SIDES = ("target", "golden")
FAULT_FACTOR = 3
PERIOD = 4096  # The elements of a larger tensor repeat.
GAP = "@"
LINE = ",\n     "  # Between the fields of a value.
STATISTICS = LINE.join(f'"{key}": %s' for key in ("Max", "Min", "Mean", "Norm"))
GROUP_SLOTS = {"tensor": -2, "data": -1}


@cache
def indented(text: str) -> list[str]:
    """A call's JSON as the dumper lays it out, cut at the gaps."""
    return json.dumps(json.loads(text), indent=1).replace("\n", "\n  ").split(f'"{GAP}": 0')


def dtype_of(content: Content, size: Size) -> str:
    return "int64" if not content.rms else "bfloat16" if size.saves_tensors and not content.is_wide else "float32"


class Step:
    """What all ranks and steps share. In `parts`, a number stands for a tensor's statistics or a group's members."""

    def __init__(self, size: Size) -> None:
        self.size, self.parts, self.files, self.call_count = size, [], {}, 0
        self.model = Gpt(self.add_call)
        self.model.run(size.hidden, size.layers, size.micro_batches)
        parents = {"megatron_micro_step_number": size.micro_batches - 1} | self.model.parents
        stacks = [[labels, self.model.frames(callers)] for callers, labels in self.model.stacks.items()]
        self.construct, self.stack = json.dumps(parents, indent=1), json.dumps(dict(enumerate(stacks)), indent=1)

    def leaf(self, value: object, name: str, slots: list[int]) -> object:
        if isinstance(value, Tensor):
            slots.append(value.number)
            dtype = f"torch.{dtype_of(self.model.contents[value.number], self.size)}"
            leaf = {"type": "torch.Tensor", "dtype": dtype, "shape": value.shape, GAP: 0}
            leaf["requires_grad"] = value.requires_grad
            if self.size.saves_tensors:
                leaf["data_name"] = f"{name}.pt"
                self.files[leaf["data_name"]] = value
            return leaf
        if isinstance(value, Group):
            slots.append(GROUP_SLOTS[value.axis])
            return {"type": "torch.ProcessGroup", GAP: 0}
        if isinstance(value, list):
            is_gradient = ".parameters_grad." in name
            return [self.leaf(item, name if is_gradient else f"{name}.{i}", slots) for i, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: self.leaf(item, f"{name}.{key.removesuffix('_args')}", slots) for key, item in value.items()}
        return None if value is None else {"type": type(value).__name__, "value": value}

    def add_call(self, label: str, op: Op) -> None:
        slots: list[int] = []
        first, *pieces = indented(json.dumps(self.leaf(op, label, slots)))
        self.parts += [f'{"," * bool(self.call_count)}\n  "{label}": ', first]
        for pair in zip(slots, pieces, strict=True):
            self.parts += pair
        self.call_count += 1


class Rank:
    def __init__(self, step: Step, step_number: int, number: int) -> None:
        size = step.size
        self.step, self.name = step, f"step{step_number}/rank{number}"
        width = 2 - size.ranks % 2
        copy, piece, faulty = number // width, number % width, faulty_rank(size)
        self.groups = [range(copy * width, (copy + 1) * width), range(piece, size.ranks, width)]
        nearness = Reach.RANK if number == faulty else Reach.PAIR if copy == faulty // width else Reach.ALL
        self.least_reach = nearness if step_number == size.steps - 1 else math.inf
        # Ranks that hold the same tensors draw them from the same stream.
        self.streams = {
            (is_sharded, is_common): Random(f"{step_number} {is_sharded and piece} {is_common or copy}")
            for is_sharded in (False, True)
            for is_common in (False, True)
        }

    def factor(self, content: Content) -> int:
        return FAULT_FACTOR if content.reach >= self.least_reach else 1

    def draw_statistics(self, content: Content) -> list[str]:
        """For each side."""
        draw = self.streams[content.is_sharded, content.is_common].random
        if not content.rms:
            return [STATISTICS % (30000 + int(2000 * draw()), int(100 * draw()), "null", "null")] * 2
        rms = content.rms * (0.8 + 0.4 * draw())
        golden = [rms * (4 + draw()), -rms * (4 + draw()), rms * (draw() - 0.5) / 20, rms * math.sqrt(content.count)]
        if content.count == 1:
            golden = [rms] * 4
        factor = (
            1 if content.is_weight else self.factor(content) * (1 + math.copysign(1.5e-7, draw() - 0.5) * (1 + draw()))
        )
        return [STATISTICS % tuple(array("f", side)) for side in ([number * factor for number in golden], golden)]

    def draw_elements(self, content: Content) -> list[tuple[bytes, str]]:
        """For each side, one period of the tensor and the statistics of the whole."""
        chance, dtype = self.streams[content.is_sharded, content.is_common], dtype_of(content, self.step.size)
        count = content.count if content.count <= PERIOD else math.gcd(content.count, PERIOD)
        if dtype == "int64":
            numbers = [chance.randrange(32000) for _ in range(count)]
            return [(elements(numbers, dtype), STATISTICS % (max(numbers), min(numbers), "null", "null"))] * 2
        golden = [chance.gauss(0, content.rms) for _ in range(count)]
        noise, sides = 0 if content.is_weight else 2e-4, []
        for side in ([number * self.factor(content) * chance.gauss(1, noise) for number in golden], golden):
            period = elements(side, dtype)
            words = b"".join(b"\0\0" + period[at : at + 2] for at in range(0, len(period), 2))
            numbers = struct.unpack(f"<{count}f", words if dtype == "bfloat16" else period)
            norm = math.hypot(*numbers) * math.sqrt(content.count / count)
            statistics = array("f", [max(numbers), min(numbers), sum(numbers) / count, norm])
            sides.append((period, STATISTICS % tuple(statistics)))
        return sides

    def save_tensors(self, folders: list[Path]) -> list[list[str]]:
        contents = self.step.model.contents
        drawn = [self.draw_elements(content) for content in contents]
        for side, folder in enumerate(folders):
            folder.mkdir()
            for name, tensor in self.step.files.items():
                period, content = drawn[tensor.number][side][0], contents[tensor.number]
                dtype = dtype_of(content, self.step.size)
                whole = period * (content.count * len(elements([0], dtype)) // len(period))
                write_pt(folder / name, whole, tensor.shape, dtype, is_aligned=True)
        return [[statistics for _, statistics in sides] for sides in drawn]

    def write(self, root: Path) -> None:
        step, folders = self.step, [root / side / self.name for side in SIDES]
        for folder in folders:
            folder.mkdir(parents=True)
            (folder / "construct.json").write_text(step.construct)
            (folder / "stack.json").write_text(step.stack)
        if step.size.saves_tensors:
            drawn = self.save_tensors([folder / "dump_tensor_data" for folder in folders])
        else:
            drawn = [self.draw_statistics(content) for content in step.model.contents]
        for group in self.groups:
            ranks = json.dumps(list(group), indent=1).replace("\n", "\n     ")
            drawn.append([f'"group_ranks": {ranks}{LINE}"group_id": "{group.start:06x}{group.step:02x}"'] * 2)
        for side, folder in enumerate(folders):
            header = {"task": "statistics", "level": "mix", "framework": "pytorch", "dump_data_dir": None}
            if step.size.saves_tensors:
                header |= {"task": "tensor", "dump_data_dir": str(folder / "dump_tensor_data")}
            with (folder / "dump.json").open("w") as file:
                file.write(json.dumps(header, indent=1).removesuffix("\n}") + ',\n "data": {')
                file.write("".join([part if isinstance(part, str) else drawn[part][side] for part in step.parts]))
                file.write("\n }\n}")


def faulty_rank(size: Size) -> int:
    return size.ranks // 3


def write_runs(root: Path, size: Size) -> None:
    step, count = Step(size), size.steps * size.ranks
    worker_count = min(len(os.sched_getaffinity(0)), count)

    def write_share(first: int) -> None:
        for index in range(first, count, worker_count):
            Rank(step, *divmod(index, size.ranks)).write(root.resolve())

    workers = [multiprocessing.get_context("fork").Process(target=write_share, args=[n]) for n in range(worker_count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        raise SystemExit(f"{root}: not all ranks could be written")
    fault = {"step": size.steps - 1, "rank": faulty_rank(size), "op": step.model.faulty_call}
    (root / "fault.json").write_text(json.dumps(fault))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder")
    for field in ("ranks", "steps", "layers", "micro_batches", "hidden"):
        parser.add_argument(f"--{field.replace('_', '-')}", type=int, help="in place of the preset's")
    options = vars(parser.parse_args())
    root, size = options.pop("out"), PRESETS[options.pop("preset")]
    size = size._replace(**{field: number for field, number in options.items() if number is not None})
    if min(size.ranks, size.steps, size.layers, size.micro_batches, size.hidden) < 1 or size.hidden % 128:
        parser.error("the counts must be positive, and --hidden a multiple of 128")
    if root.exists():
        parser.error(f"{root} exists already")
    write_runs(root, size)


if __name__ == "__main__":
    main()
