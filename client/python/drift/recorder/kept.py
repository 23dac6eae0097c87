"""What a step changes for later use, beside the weights: the buffers of modules, and moving averages of weights."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch.nn import Module

from .log import FORWARD, UPDATE, Call, Log, Place, Tensor
from .memory import PLAIN, Memory, View
from .ops import output_place
from .sketch import Floats


def _saved_buffers(module: Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Caches and tables are seldom saved with the model."""
    for key, data in module._buffers.items():
        if type(data) in PLAIN and key not in module._non_persistent_buffers_set:  # noqa: SIM102
            if data.is_floating_point() and data.layout == torch.strided:
                yield key, data


def _find_averages(log: Log, weights: dict[Tensor, str]) -> dict[str, tuple[Tensor, Tensor]]:
    """An average is made between two steps, from one weight and from an older tensor of its shape.

    Returns that tensor and the last result, by the weight's name.
    """
    first = next((call.index for call in log.calls if call.parent or call.stage != FORWARD), len(log.calls))
    last = max((call.index for call in log.calls if call.stage == UPDATE), default=len(log.calls))
    names, starts = dict(weights), {}
    found = {}
    for tensor in log.tensors:
        call = tensor.call
        if tensor in weights or (call and (first <= call.index <= last or call.parent)):
            continue
        if call is None and not tensor.sources:
            starts[tensor] = tensor
        for source in tensor.sources:
            if source.form.shape == tensor.form.shape and source in names:
                names[tensor] = names[source]
            if source.form.shape == tensor.form.shape and source in starts:
                starts[tensor] = starts[source]
        if call and tensor in names and tensor in starts:
            found[names[tensor]] = starts[tensor], tensor
    return found


class Kept:
    """Its callers turn off autograd, autocast and dispatch modes."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._buffers: dict[str, tuple[Module, str, Tensor]] = {}

    def list_buffers(self, path: str, module: Module) -> None:
        for key, data in _saved_buffers(module):
            name = f"{path}.{key}" if path else key
            if name not in self._buffers:
                self._buffers[name] = module, key, self.memory.read(View(self.memory, data))

    def add_calls(self, weights: dict[Tensor, str]) -> None:
        """`weights` gives the name of each weight, as it is before the update and after it."""
        memory, log = self.memory, self.memory.log
        averages = _find_averages(log, weights) if log.step or log.has_update else {}
        changes = {f"Average.{name}": pair for name, pair in averages.items()}
        for name, (module, key, start) in self._buffers.items():
            data = dict(_saved_buffers(module)).get(key)
            if data is not None:  # It is measured anew, since batch_norm writes without saying so.
                view = View(memory, data)
                end = log.add_tensor(view.form, None, [memory.find(view)])
                memory.measure(end, view)
                changes[f"Buffer.{name}"] = start, end
        for callee, (start, end) in changes.items():
            # Masks and running extremes hold infinity on purpose.
            if all(isinstance(part.numbers, Floats) and part.numbers.norm.isfinite() for part in (start, end)):
                call = Call(callee, UPDATE, None, -1)
                call.values = {Place("kwargs", 0, "weight"): start, output_place(0): end}
                log.add_call(call)
