"""Puts a step into its files, which docs/recording-format.md defines."""

from __future__ import annotations

import ctypes
import json
import math
import os
import shutil
import zlib
from array import array
from collections.abc import Hashable
from typing import Any

import torch

from . import settings
from .log import BACKWARD, Call, Form, Log, Place, Tensor
from .schema import Group
from .sketch import SIDE, Floats

VERSION = 1
KEY_ORDER = {"args": 0, "kwargs": 1, "parameters": 2, "output": 3}
HAS_NUMBERS, HAS_ROWS, IS_LIKE, IS_UNSEEN, IS_CHECKED, IS_SAVED = (1 << bit for bit in range(6))
NPY_TYPES = {torch.float64: "<f8", torch.float32: "<f4", torch.int64: "<i8"}


def rank_and_world() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    # With a launcher, the process group may not exist yet, or no longer.
    if os.environ.get("RANK", "").isdigit() and os.environ.get("WORLD_SIZE", "").isdigit():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def rank_folder(folder: str, step: int, rank: int) -> str:
    return os.path.join(folder, f"step{step}", f"rank{rank}")


def _hidden_folder(log: Log) -> str:
    """Tensors are saved before the rank is known. Its name is that of no other process on any host."""
    return os.path.join(log.options.folder, f".step{log.step}.{os.uname().nodename}.{os.getpid()}")


def _bytes_of(tensor: torch.Tensor) -> bytes:
    data = tensor.cpu().contiguous()
    size = data.numel() * data.element_size()
    return bytes((ctypes.c_char * size).from_address(data.data_ptr())) if size else b""


def save_tensor(log: Log, tensor: Tensor, data: torch.Tensor) -> None:
    if data.is_complex():
        return
    dtype = data.dtype if data.dtype in NPY_TYPES else torch.float32 if data.is_floating_point() else torch.int64
    header = repr({"descr": NPY_TYPES[dtype], "fortran_order": False, "shape": tuple(data.shape)})
    header += " " * (-(len(header) + 11) % 64) + "\n"
    folder = os.path.join(_hidden_folder(log), "tensors")
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, f"{tensor.index}.npy"), "wb") as file:
        file.write(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode())
        file.write(_bytes_of(data.to(dtype)))
    tensor.is_saved = True


def _in_order(log: Log) -> list[Call]:
    """Adds a backward call for each module, after the last backward op inside it, and numbers all."""
    ends: dict[Call, tuple[int, int]] = {}
    for call in log.calls:
        last = call.index if call.stage == BACKWARD else -1
        if call.gradients:
            last = max([call.index] + [made.call.index for made in call.gradients.values() if made.call])
        module, height = call if call.gradients else call.parent, 1
        while last >= 0 and module is not None:
            ends[module] = max(ends.get(module, (0, 0)), (last, height))
            module, height = module.parent, height + 1
    twins = {module: Call(module.callee, BACKWARD, module.parent, module.stack) for module in ends if module.index >= 0}
    for module, twin in twins.items():
        twin.forward, twin.values = module, dict(module.gradients or {})
    timed = [((call.index, 0), call) for call in log.calls] + [(ends[module], twin) for module, twin in twins.items()]
    calls = [call for _, call in sorted(timed, key=lambda pair: pair[0])]
    for index, call in enumerate(calls):
        call.index = index
        if call.stage == BACKWARD and call.parent:
            call.parent = twins.get(call.parent)
    return calls


def _describe(form: Any) -> Any:
    if isinstance(form, Form):
        described = {"dtype": str(form.dtype).replace("torch.", ""), "shape": form.shape}
        if form.placement:
            on_axes, part, part_count, position = form.placement
            described.update(placements=on_axes, part=(part, part_count), whole=position.whole)
        return described
    if isinstance(form, Group):
        return {"group": form.ranks}
    return None if form is None else {"type": form[0], "value": form[1]}


def _stack(tensors: list[torch.Tensor]) -> torch.Tensor:
    """On the CPU, with one transfer for each device."""
    devices = {tensor.device for tensor in tensors}
    if len(devices) == 1:
        return torch.stack(tensors).cpu()
    order: list[int] = []
    parts = []
    for device in devices:
        own = [index for index, tensor in enumerate(tensors) if tensor.device == device]
        order += own
        parts.append(torch.stack([tensors[index] for index in own]).cpu())
    return torch.cat(parts)[torch.tensor(order, device="cpu").argsort()]


def _numbers(measured: list[Tensor]) -> list[bytes]:
    """The statistics, and then the sketches. An integer tensor's starts with its hash, in four parts of 16 bits."""
    statistics = torch.zeros(len(measured), 4, dtype=torch.float64, device="cpu")
    sketches = torch.zeros(len(measured), SIDE, SIDE, dtype=torch.float32, device="cpu")
    for are_floats in (True, False):
        at = [index for index, tensor in enumerate(measured) if isinstance(tensor.numbers, Floats) == are_floats]
        if not at:
            continue
        columns = [_stack(list(column)) for column in zip(*(measured[index].numbers or () for index in at))]
        if are_floats:
            least, most, norm, sketch = columns
            total = sketch[:, SIDE, SIDE]
            sketches[at] = sketch[:, :SIDE, :SIDE]
        else:
            least, most, total, hashes, norm = columns
            sketches[at, 0, :4] = ((hashes[:, None] >> torch.arange(0, 64, 16, device="cpu")) & 0xFFFF).float()
        counts = torch.tensor([math.prod(measured[index].form.shape) for index in at], device="cpu")
        statistics[at] = torch.stack([most.double(), least.double(), total.double() / counts, norm.double()], dim=1)
    return [_bytes_of(statistics), _bytes_of(sketches)]


def _rows(parts: list[torch.Tensor]) -> list[bytes]:
    """Each row's largest magnitude, and then all numbers as fractions of that."""
    if not parts:
        return []
    is_one_device = len({part.device for part in parts}) == 1
    rows = torch.cat(parts if is_one_device else [part.cpu() for part in parts], dim=1)[:SIDE].t().cpu()
    scales = rows.abs().amax(1, keepdim=True)
    return [_bytes_of(scales), _bytes_of((rows / scales * 32767).nan_to_num(0, 0, 0).round().short())]


def _flags(tensor: Tensor) -> int:
    return (
        HAS_NUMBERS * (tensor.numbers is not None)
        | HAS_ROWS * (tensor.rows is not None)
        | IS_LIKE * tensor.is_like
        | IS_UNSEEN * tensor.is_unseen
        | IS_CHECKED * (tensor.check is not None)
        | IS_SAVED * tensor.is_saved
    )


def _encode(log: Log, rank: int, world: int) -> tuple[dict[str, Any], list[bytes]]:
    callees: dict[str, int] = {}
    places: dict[Place, int] = {}
    forms: dict[Hashable, int] = {}
    calls, values, tensors, sources = array("i"), array("i"), array("i"), array("i")
    for call in _in_order(log):
        callee = callees.setdefault(call.callee, len(callees))
        parent, forward = (other.index if other else -1 for other in (call.parent, call.forward))
        calls.extend((callee, call.stage, parent, forward, call.stack, len(call.values)))
        for place, value in sorted(call.values.items(), key=lambda pair: KEY_ORDER[pair[0].key]):
            values.append(places.setdefault(place, len(places)))
            values.append(value.index if isinstance(value, Tensor) else -1 - forms.setdefault(value, len(forms)))
    for tensor in log.tensors:
        form = forms.setdefault(tensor.form, len(forms))
        tensors.extend((form, tensor.call.index if tensor.call else -1, len(tensor.sources), _flags(tensor)))
        sources.extend(source.index for source in tensor.sources)

    devices = list(log.sketcher.bits)
    for device in devices:
        if device.type != "cpu":  # Other streams have measured tensors too.
            getattr(torch, device.type).synchronize(device)
    checks = [tensor.check for tensor in log.tensors if tensor.check is not None]
    sections = [table.tobytes() for table in (calls, values, tensors, sources)]
    sections += _numbers([tensor for tensor in log.tensors if tensor.numbers is not None])
    sections += [_bytes_of(_stack(checks))] if checks else []
    sections += _rows([tensor.rows for tensor in log.tensors if tensor.rows is not None])
    checksum = 0
    for section in sections:
        checksum = zlib.crc32(section, checksum)

    frames, stacks = log.stacks.describe()
    found = settings.read(devices)
    # cuDNN's convolutions use TF32 unless they are told not to.
    convolves_in_tf32 = "Aten.convolution" in callees and found.get("torch.backends.cudnn.allow_tf32") == "True"
    head = {
        "format": "drift recording",
        "version": VERSION,
        "step": log.step,
        "rank": rank,
        "world_size": world,
        "product_bits": min([11 if convolves_in_tf32 else 24, *log.sketcher.bits.values()]),
        "checked": log.options.check,
        "shaken": log.options.shake,
        "updated": log.has_update,
        "compiled": log.has_compiled,
        "overflows": log.overflows,
        "follows_overflow": log.follows_overflow,
        "settings": found,
        "lacks": log.lacks,
        "unchecked": sorted(log.unchecked),
        "losses": [tensor.index for tensor in log.losses],
        "callees": list(callees),
        "places": list(places),
        "forms": [_describe(form) for form in forms],
        "frames": frames,
        "stacks": stacks,
        "counts": {"calls": len(calls) // 6, "values": len(values) // 2, "tensors": len(log.tensors)},
        "size": sum(map(len, sections)),
        "crc32": checksum,
    }
    return head, sections


def discard(log: Log) -> None:
    shutil.rmtree(_hidden_folder(log), ignore_errors=True)


def write(log: Log, rank: int, world: int) -> None:
    """The rank's folder appears whole or not at all, and never replaces another."""
    hidden, final = _hidden_folder(log), rank_folder(log.options.folder, log.step, rank)
    try:
        head, sections = _encode(log, rank, world)
        text = json.dumps(head, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
        os.makedirs(hidden, exist_ok=True)
        for name, parts in (("numbers.bin", sections), ("recording.json", [text])):
            with open(os.path.join(hidden, name), "wb") as file:
                file.writelines(parts)
        os.makedirs(os.path.dirname(final), exist_ok=True)
        if os.path.exists(final):
            raise FileExistsError(f"another process has written {final}")
        os.rename(hidden, final)
    finally:
        discard(log)
