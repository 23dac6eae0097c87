"""Reads, builds and writes recordings by docs/recording-format.md, without PyTorch."""

import json
import math
import shutil
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from harness import EXAMPLES

RECORDINGS = EXAMPLES / "recordings"
GOOD, BAD, CHECKED = (RECORDINGS / name for name in ("good", "bad", "checked"))
FORWARD, BACKWARD, RECOMPUTED, UPDATE = range(4)
HAS_NUMBERS, HAS_ROWS, IS_LIKE, IS_UNSEEN, IS_CHECKED, IS_SAVED = (1 << bit for bit in range(6))
ROW_SEED, COLUMN_SEED, HASH_SEED = range(3)
WORD = (1 << 64) - 1


def mix(index: int, seed: int) -> int:
    z = (3 * index + seed + 1) * 0x9E3779B97F4A7C15 & WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB & WORD
    return z ^ z >> 31


def signs(index: int, seed: int) -> list[int]:
    return [1 - 2 * (mix(index % (1 << 18), seed) >> bit & 1) for bit in range(8)]


def row_sketch(row: list[float]) -> list[float]:
    return [sum(x * signs(column, COLUMN_SEED)[j] for column, x in enumerate(row)) for j in range(8)]


def sketch_of_rows(rows: list[list[float]]) -> list[float]:
    return [sum(signs(r, ROW_SEED)[i] * row[j] for r, row in enumerate(rows)) for i in range(8) for j in range(8)]


def integer_hash(numbers: list[int]) -> list[int]:
    """Its four parts."""
    total = sum(x * (mix(i % (1 << 18), HASH_SEED) | 1) * (2 * (i >> 18) + 1) for i, x in enumerate(numbers))
    return [total >> shift & 0xFFFF for shift in range(0, 64, 16)]


@dataclass(eq=False)
class Tensor:
    form: dict
    call: int = -1
    sources: list[int] = field(default_factory=list)
    flags: int = 0
    statistics: tuple = ()
    sketch: tuple = ()
    check: tuple = ()
    rows: list[list[float]] = field(default_factory=list)


@dataclass
class Call:
    callee: str
    stage: int = FORWARD
    parent: int = -1
    forward: int = -1
    stack: int = -1
    values: list[tuple] = field(default_factory=list)  # A place, and a Tensor or a form.


class Rank:
    """One rank in one step."""

    def __init__(self, rank: int = 0, world_size: int = 1) -> None:
        self.head = {"format": "drift recording", "version": 1, "step": 0, "rank": rank, "world_size": world_size}
        self.head |= {"product_bits": 24, "shaken": None, "settings": {}}
        self.head |= dict.fromkeys(("checked", "updated", "compiled"), False)
        self.head |= {key: [] for key in ("lacks", "unchecked", "losses", "frames", "stacks")}
        self.calls: list[Call] = []
        self.tensors: list[Tensor] = []

    @classmethod
    def read(cls, folder: Path) -> "Rank":
        self, data, at = cls(), (folder / "numbers.bin").read_bytes(), 0
        head = self.head = json.loads((folder / "recording.json").read_text())

        def take(layout: str) -> tuple:
            nonlocal at
            at += struct.calcsize("<" + layout)
            return struct.unpack_from("<" + layout, data, at - struct.calcsize("<" + layout))

        calls = [take("6i") for _ in range(head["counts"]["calls"])]
        values = [[take("2i") for _ in range(call[5])] for call in calls]
        for form, call, count, flags in [take("4i") for _ in range(head["counts"]["tensors"])]:
            self.tensors.append(Tensor(head["forms"][form], call, list(take(f"{count}i")), flags))
        for key, flag, layout in (
            ("statistics", HAS_NUMBERS, "4d"),
            ("sketch", HAS_NUMBERS, "64f"),
            ("check", IS_CHECKED, "2f"),
        ):
            for tensor in self.having(flag):
                setattr(tensor, key, take(layout))
        scales = [take(f"{math.prod(tensor.form['shape'][:-1])}f") for tensor in self.having(HAS_ROWS)]
        for tensor, own in zip(self.having(HAS_ROWS), scales, strict=True):
            tensor.rows = [[scale * number / 32767 for number in take("8h")] for scale in own]
        for (callee, *rest, _), own in zip(calls, values, strict=True):
            items = [self.tensors[item] if item >= 0 else head["forms"][-1 - item] for _, item in own]
            places = [head["places"][place] for place, _ in own]
            self.calls.append(Call(head["callees"][callee], *rest, list(zip(places, items, strict=True))))
        assert at == len(data) == head["size"] and zlib.crc32(data) == head["crc32"]
        return self

    def having(self, flag: int) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.flags & flag]

    def result_of(self, callee: str) -> Tensor:
        call = next(call for call in self.calls if call.callee == callee)
        return next(item for place, item in call.values if place[0] == "output")

    def tensor(self, rows: list[list[float]] | None, flags: int = 0, dtype: str = "float32") -> Tensor:
        """With those elements; for None, one that was not measured."""
        tensor = Tensor({"dtype": dtype, "shape": [len(rows), len(rows[0])] if rows else [1, 2]}, flags=flags)
        if rows:
            flat = [x for row in rows for x in row]
            ends = [math.nan] * 2 if any(map(math.isnan, flat)) else [max(flat), min(flat)]
            tensor.flags |= HAS_NUMBERS
            tensor.statistics = (*ends, sum(flat) / len(flat), math.hypot(*flat))
            tensor.rows = [row_sketch(row) for row in rows]
            tensor.sketch = sketch_of_rows(tensor.rows) if "float" in dtype else integer_hash(flat) + [0] * 60
        self.tensors.append(tensor)
        return tensor

    def op(self, callee: str, args: list, result: Tensor, stage: int = FORWARD, **kwargs: dict) -> Tensor:
        """Adds a call at the top. An argument that is no Tensor is a float."""
        result.call = len(self.calls)
        result.sources = [self.tensors.index(arg) for arg in args if isinstance(arg, Tensor)]
        given = [arg if isinstance(arg, Tensor) else {"type": "float", "value": arg} for arg in args]
        values = [(["args", at, "", -1], arg) for at, arg in enumerate(given)]
        values += [(["kwargs", len(args) + at, name, -1], form) for at, (name, form) in enumerate(kwargs.items())]
        self.calls.append(Call(callee, stage, values=[*values, (["output", 0, "", -1], result)]))
        return result

    def write(self, folder: Path) -> Path:
        tables: dict[str, dict[str, int]] = {"callees": {}, "places": {}, "forms": {}}

        def number(table: str, item: object) -> int:
            return tables[table].setdefault(json.dumps(item), len(tables[table]))

        def pack(kind: str, numbers: list) -> bytes:
            return struct.pack(f"<{len(numbers)}{kind}", *numbers)

        words, values = [], [value for call in self.calls for value in call.values]
        for call in self.calls:
            words += [
                number("callees", call.callee),
                call.stage,
                call.parent,
                call.forward,
                call.stack,
                len(call.values),
            ]
        for place, item in values:
            index = self.tensors.index(item) if isinstance(item, Tensor) else -1 - number("forms", item)
            words += [number("places", place), index]
        for tensor in self.tensors:
            words += [number("forms", tensor.form), tensor.call, len(tensor.sources), tensor.flags]
        data = pack("i", words + [source for tensor in self.tensors for source in tensor.sources])
        for key, flag, kind in (
            ("statistics", HAS_NUMBERS, "d"),
            ("sketch", HAS_NUMBERS, "f"),
            ("check", IS_CHECKED, "f"),
        ):
            data += pack(kind, [x for tensor in self.having(flag) for x in getattr(tensor, key)])
        rows = [(row, max(map(abs, row))) for tensor in self.having(HAS_ROWS) for row in tensor.rows]
        data += pack("f", [scale for _, scale in rows])
        data += pack("h", [round(x / scale * 32767) if scale else 0 for row, scale in rows for x in row])

        head = self.head | {name: list(map(json.loads, table)) for name, table in tables.items()}
        head["counts"] = {"calls": len(self.calls), "values": len(values), "tensors": len(self.tensors)}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "numbers.bin").write_bytes(data)
        (folder / "recording.json").write_text(json.dumps(head | {"size": len(data), "crc32": zlib.crc32(data)}))
        return folder


def copy(run: Path, to: Path) -> Path:
    return Path(shutil.copytree(run, to))


def edit_head(folder: Path, **changes: object) -> None:
    path = folder / "recording.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
