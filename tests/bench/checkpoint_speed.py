"""Two checkpoints of 4 GB against only reading them and against PyTorch; and the pairing of many renamed tensors."""

from __future__ import annotations

import json
import math
import os
import random
import shutil
import struct
import subprocess
from functools import partial
from typing import TYPE_CHECKING, Any

from floors import RUNS, medians, read_time

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from bench import Bench

HIDDEN, INNER, LAYERS, VOCABULARY = 4096, 11008, 9, 22000
PEER = """
import sys, time, torch
from safetensors.torch import load_file
start = time.perf_counter()
target, golden = (load_file(path + "/model.safetensors") for path in sys.argv[1:])
assert all(torch.allclose(target[name], golden[name]) for name in golden)
print(time.perf_counter() - start)
"""

Shapes = dict[str, tuple[int, ...]]


def write_safetensors(folder: Path, shapes: Shapes, contents: Iterable[bytes | memoryview]) -> Path:
    """In bfloat16."""
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir(parents=True)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(contents)
    return folder


def weights(count: int) -> memoryview:
    """Random numbers of either sign, from 0.008 to 0.125."""
    numbers = bytearray(os.urandom(2 * count))
    numbers[1::2] = numbers[1::2].translate(bytes(byte & 0x81 | 0x3C for byte in range(256)))
    return memoryview(numbers)


def llama(fused: bool = False) -> Shapes:
    """Both forms have the same bytes."""
    attention = {"qkv_proj": 3 * HIDDEN} if fused else dict.fromkeys(("q_proj", "k_proj", "v_proj"), HIDDEN)
    mlp = {"gate_up_proj": 2 * INNER} if fused else dict.fromkeys(("gate_proj", "up_proj"), INNER)
    layer: Shapes = {name: (rows, HIDDEN) for name, rows in (attention | {"o_proj": HIDDEN} | mlp).items()}
    layer |= {"down_proj": (HIDDEN, INNER), "norm": (HIDDEN,)}
    shapes = {f"layers.{i}.{name}.weight": shape for i in range(LAYERS) for name, shape in layer.items()}
    return shapes | dict.fromkeys(("embed_tokens.weight", "lm_head.weight"), (VOCABULARY, HIDDEN))


def must_match(bench: Bench, paths: list[Any]) -> None:
    if (verdict := bench.drift.ask("diagnose", *paths).get("verdict")) != "match":
        raise SystemExit(f"the verdict on {paths[1]} is {verdict}")


def large(bench: Bench) -> None:
    root = bench.folder / "dumps"
    shutil.rmtree(root, ignore_errors=True)
    pool = weights(VOCABULARY * HIDDEN + 1000)
    contents = [pool[2 * i : 2 * (i + math.prod(shape))] for i, shape in enumerate(llama().values())]
    golden = write_safetensors(root / "golden", llama(), contents)
    print(f"checkpoints of {sum(map(len, contents)) / 1e9:.2f} GB each, medians of {RUNS}")
    for fused in False, True:
        paths = ["-tp", write_safetensors(root / "target", llama(fused), contents), "-gp", golden]
        must_match(bench, paths)
        reading, *times = medians(
            partial(read_time, bench, paths, bench.drift.daemon["threads"]),
            partial(bench.drift.median_time, ["diagnose", *paths], None, 1),
            partial(bench.drift.median_time, ["compare", *paths], bench.ours, 1),
        )
        print(f"  {'fused' if fused else 'with the same names'}; only reading takes {reading:.3f} s")
        for command, seconds, output in zip(("diagnose", "compare"), times, (None, bench.ours), strict=True):
            memory = bench.drift.peak_memory([command, *paths], output)
            print(f"    {command:8} {seconds:7.3f} s, {seconds / reading:.2f} times that; {memory / 1e6:.0f} MB")
        if bench.options.torch_python and not fused:
            peer = float(subprocess.check_output([bench.options.torch_python, "-c", PEER, paths[1], golden]))
            print(f"    safetensors and torch.allclose {peer:.3f} s, once; {peer / times[0]:.1f} times diagnose")
        shutil.rmtree(root / "target")
    shutil.rmtree(root)


def renamed(bench: Bench) -> None:
    print("diagnose on renamed and shuffled tensors of 16 by 16, medians of 3")
    for count in 12_500, 25_000, 50_000:
        root, pool = bench.folder / "renamed", weights(256 * count)
        order = random.Random(count).sample(range(count), count)
        paths = [
            "-tp",
            write_safetensors(
                root / "target",
                {f"w{i}": (16, 16) for i in range(count)},
                (pool[512 * i : 512 * i + 512] for i in order),
            ),
            "-gp",
            write_safetensors(root / "golden", {f"tensor{i}": (16, 16) for i in range(count)}, [pool]),
        ]
        must_match(bench, paths)
        seconds = bench.drift.median_time(["diagnose", *paths], None, 3)
        memory = bench.drift.peak_memory(["diagnose", *paths], None)
        print(f"  {count:6} {seconds:7.3f} s, {seconds / count * 1e6:.1f} µs a tensor; {memory / 1e6:.0f} MB")
        shutil.rmtree(root)


def checkpoints(bench: Bench) -> None:
    large(bench)
    renamed(bench)
