"""Dumps of unkind shapes. A shape gives the calls of one rank of a side, each with its parent."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

TOP = "Module.0.model.Model.forward.0"


class Call(NamedTuple):
    name: str
    parent: str | None = TOP
    norm: float = 1
    inputs: int = 1
    kwargs: dict[str, Any] | None = None


Shape = Callable[[int, str], Iterator[Call]]


def siblings(count: int, _side: str) -> Iterator[Call]:
    """They all have the same values too."""
    yield Call(TOP, None)
    yield from (Call(f"Torch.add.{n}.forward") for n in range(count))


def layers(count: int, side: str) -> Iterator[Call]:
    """Sibling layers in two chunks, whose values all differ from the other side's."""
    for chunk in range(2):
        top = f"Module.{chunk}.model.Model.forward.0"
        yield Call(top, None)
        for n in range(count // 2):
            name = f"Module.{chunk}.model.layers.{n}.{'Row' if n % 2 else 'Column'}ParallelLinear.forward.0"
            yield Call(name, top, (n + 2) * (3 if side == "target" else 1))


def deep(count: int, _side: str) -> Iterator[Call]:
    for n in range(count):
        yield Call(f"Module.0.m{n}.M.forward.0", f"Module.0.m{n - 1}.M.forward.0" if n else None, n)


def strangers(count: int, side: str) -> Iterator[Call]:
    yield from (Call(f"Module.0.{side}{n}.Linear.forward.0", None, n) for n in range(count))


def wide_op(count: int, side: str) -> Iterator[Call]:
    yield Call(TOP, None)
    yield Call("Torch.cat.0.forward", TOP, 3 if side == "target" else 1, count)


def collectives(count: int, side: str) -> Iterator[Call]:
    """Outside any module. In the target they give NaN."""
    group = {"type": "torch.ProcessGroup", "group_ranks": [0, 1], "group_id": "1"}
    yield Call(TOP, None)
    for n in range(count):
        norm = float("nan") if side == "target" else n
        yield Call(f"Distributed.all_reduce.{n}.forward", None, norm, kwargs={"group": group})


def tensor(norm: float) -> dict[str, Any]:
    values = {"Max": norm, "Min": 0, "Mean": norm / 2, "Norm": norm}
    return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], **values}


def write_rank(folder: Path, calls: Iterator[Call], scale: int) -> None:
    parents, data = {}, []
    for call in calls:
        parents[call.name] = call.parent
        inputs = [tensor(scale)] * call.inputs
        op = {"input_args": inputs, "input_kwargs": call.kwargs or {}, "output": [tensor(call.norm * scale)]}
        data.append(f'"{call.name}": {json.dumps(op)}')
    folder.mkdir(parents=True)
    (folder / "dump.json").write_text(f'{{"task": "statistics", "level": "mix", "data": {{{", ".join(data)}}}}}')
    (folder / "construct.json").write_text(json.dumps(parents))
    (folder / "stack.json").write_text(json.dumps({"0": [list(parents), ["File a.py, line 1, in f, \n g()"]]}))


def write_shape(root: Path, shape: Shape, count: int) -> None:
    """Two ranks a side, whose values differ as those of slices do."""
    for side in ("target", "golden"):
        for rank in range(2):
            write_rank(root / side / "step0" / f"rank{rank}", shape(count, side), rank + 1)
