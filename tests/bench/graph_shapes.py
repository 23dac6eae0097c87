"""Unkind trees for graph_visualize. Each is timed at two sizes, so that any cost beyond the linear shows."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Entries = Iterator[tuple[str, str | None]]
TOP = "Module.0.model.Model.forward.0"
GROWTH = 4


def siblings(count: int, _side: str) -> Entries:
    yield TOP, None
    yield from ((f"Torch.add.{n}.forward", TOP) for n in range(count))


def top_level_apis(count: int, _side: str) -> Entries:
    yield from ((f"Torch.add.{n}.forward", None) for n in range(count))


def strangers(count: int, side: str) -> Entries:
    yield from ((f"Module.{side}{n}.Linear.forward.0", None) for n in range(count))


def layers(count: int, _side: str) -> Entries:
    for chunk in range(2):
        top = f"Module.{chunk}.model.Model.forward.0"
        yield top, None
        for n in range(count // 2):
            yield f"Module.{chunk}.model.layers.{n}.{'Row' if n % 2 else 'Column'}ParallelLinear.forward.0", top


def chain(count: int, _side: str) -> Entries:
    yield from ((f"Module.0.m{n}.M.forward.0", f"Module.0.m{n - 1}.M.forward.0" if n else None) for n in range(count))


MERGE = "--rank_size 4 --tp 2 --pp 2 --vpp 2"
# A title, the tree, the number of ranks (a comparison if 1, else a build), and the flags to try.
SHAPES: list[tuple[str, Callable[[int, str], Entries], int, list[str]]] = [
    ("siblings", siblings, 1, ["", "-fm", "-lm"]),
    ("one collection", top_level_apis, 1, [""]),
    ("no name in common", strangers, 1, ["", "-fm", "-lm"]),
    ("siblings", siblings, 4, [MERGE, f"{MERGE} --complete"]),
    ("sibling layers", layers, 4, [MERGE, f"{MERGE} --complete"]),
    ("a chain", chain, 4, ["", MERGE, f"{MERGE} --complete"]),
]


def write_rank(folder: Path, entries: Entries, norm: int) -> None:
    parents = dict(entries)
    leaf = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], "Max": 1, "Min": 0, "Norm": norm}
    op = json.dumps({"input_args": [leaf], "output": [leaf]})
    data = ",\n".join(f'"{name}": {op}' for name in parents)
    folder.mkdir(parents=True)
    (folder / "dump.json").write_text(f'{{"task": "statistics", "level": "mix", "data": {{{data}}}}}')
    (folder / "construct.json").write_text(json.dumps(parents))
    (folder / "stack.json").write_text(json.dumps({"0": [list(parents), ["File a.py, line 1, in f, \n g()"]]}))


def write_dumps(root: Path, tree: Callable[[int, str], Entries], ranks: int, count: int) -> list[str | Path]:
    shutil.rmtree(root, ignore_errors=True)
    for rank in range(ranks):
        write_rank(root / "target" / f"rank{rank}", tree(count // ranks, "target"), rank + 1)
    if ranks > 1:
        return ["-tp", root / "target"]
    write_rank(root / "golden/rank0", tree(count, "golden"), 1)
    return ["-tp", root / "target", "-gp", root / "golden"]


def shapes(bench: Any, count: int = 1_000_000) -> None:
    print(f"graph_visualize, {count:,} calls in unkind shapes; linear is {GROWTH} times the time for 1/{GROWTH}")
    root = bench.folder / "shapes"
    for title, tree, ranks, variants in SHAPES:
        times = []
        for size in (count // GROWTH, count):
            command = ["graph_visualize", *write_dumps(root, tree, ranks, size)]
            times.append([bench.drift.median_time([*command, *flags.split()], bench.ours, 1) for flags in variants])
        for flags, small, large in zip(variants, *times, strict=True):
            print(f"  {title:18} {flags:47} {large:6.2f} s, {large / small:4.1f} times")
    for folder in (root, bench.ours):
        shutil.rmtree(folder)
