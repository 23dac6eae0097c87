"""Knows which call wrote each piece of memory, through views and in-place writes. It keeps no tensor alive."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from . import writer
from .log import Call, Form, Log, Tensor
from .placement import Placement, is_dtensor, local_part, of_dtensor
from .sketch import PERIOD

PLAIN = (torch.Tensor, torch.nn.Parameter)
ROWS_MOST = 1 << 16
RECENT_ROWS = 8


class Storage:
    __slots__ = ("views", "writes")

    def __init__(self) -> None:
        # Each with the bytes that it spans.
        self.views: dict[Hashable, tuple[int, int, Tensor]] = {}
        self.writes: list[tuple[int, int, Tensor]] = []


class View:
    """A tensor of the job, for as long as one call is being recorded."""

    __slots__ = ("data", "end", "form", "is_backed", "key", "start", "storage")

    def __init__(self, memory: Memory, tensor: Any, waits: bool = True, placement: Placement | None = None) -> None:
        if type(tensor) not in PLAIN:
            placement = of_dtensor(tensor) if is_dtensor(tensor) else placement
            tensor = local_part(tensor, waits)
            if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                raise TypeError(f"it holds a {type(tensor).__name__}")
        owner = tensor.untyped_storage()
        storage = memory.storages.get(owner)
        if storage is None:
            storage = memory.storages[owner] = Storage()
        dtype, shape, strides, offset = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
        span = tensor.numel()
        if span and not tensor.is_contiguous():
            span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        self.data, self.storage = tensor, storage
        form = memory.forms.get((dtype, shape, placement))
        if form is None:
            form = Form(dtype, tuple(shape), placement)
            memory.forms[form] = form
        self.form, self.key = form, (id(form), offset, *strides)
        self.start = offset * dtype.itemsize
        self.end = self.start + span * dtype.itemsize
        # FSDP frees the memory under tensors that are still passed around.
        self.is_backed = span > 0 and owner.nbytes() >= self.end and not tensor.is_meta


class Memory:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.storages: WeakKeyDictionary[torch.UntypedStorage, Storage] = WeakKeyDictionary()
        # Shared, since each object that lives through the step brings Python's next full garbage collection nearer.
        self.forms: dict[Hashable, Form] = {}
        # A tensor at a border has usually just been measured, which gave its rows too. Each is with their width.
        self.recent_rows: deque[tuple[Tensor, int, torch.Tensor]] = deque(maxlen=RECENT_ROWS)

    def find(self, view: View) -> Tensor:
        """What the view holds now. If no call has returned it since it was written, the writes are its sources."""
        storage = view.storage
        known = storage.views.get(view.key)
        if known:
            return known[2]
        sources = [tensor for start, end, tensor in storage.writes if start < view.end and view.start < end]
        tensor = self.log.add_tensor(view.form, None, sources)
        tensor.is_weighted |= isinstance(view.data, torch.nn.Parameter)
        known = storage.views[view.key] = (view.start, view.end, tensor)
        if not sources:
            storage.writes.append(known)
        return tensor

    def read(self, view: View) -> Tensor:
        """The result of a collective, or of a kernel outside the dispatcher, is measured only once it is read."""
        tensor = self.find(view)
        if tensor.numbers is None and not tensor.is_like:
            self.measure(tensor, view)
        return tensor

    def write(self, view: View, call: Call, sources: list[Tensor]) -> Tensor:
        storage, start, end = view.storage, view.start, view.end
        tensor = self.log.add_tensor(view.form, call, sources)
        if storage.writes:
            storage.views = {key: known for key, known in storage.views.items() if known[1] <= start or end <= known[0]}
            has_gaps = end - start > view.data.numel() * view.data.element_size()
            storage.writes = [
                known
                for known in storage.writes
                if (known[:2] != (start, end) if has_gaps else known[0] < start or end < known[1])
            ]
        written = storage.views[view.key] = (start, end, tensor)
        storage.writes.append(written)
        return tensor

    def alias(self, view: View, call: Call, base: Tensor, base_view: View) -> Tensor:
        """The result of a call that only takes another view of `base`."""
        if view.key == base_view.key:
            return base
        tensor = self.log.add_tensor(view.form, call, [base])
        view.storage.views[view.key] = (view.start, view.end, tensor)
        if base.numbers is not None or base.is_like:
            is_whole = (view.start, view.end, view.form.dtype) == (base_view.start, base_view.end, base.form.dtype)
            tensor.is_like = is_whole and view.data.numel() >= base_view.data.numel() > 0
            if not tensor.is_like:
                self.measure(tensor, view)
        return tensor

    def measure(self, tensor: Tensor, view: View) -> None:
        if not view.is_backed:
            return
        data, placement = view.data, view.form.placement
        if data.is_complex():
            tensor.numbers = self.log.sketcher.floats(torch.view_as_real(data.resolve_conj()))
        elif data.is_floating_point():
            is_shard = placement is not None and placement.position.whole != view.form.shape
            tensor.numbers = self.log.sketcher.floats(data, placement.position if placement and is_shard else None)
            if self.log.sketcher.latest_rows is not None and data.dim() > 1 and data.is_contiguous():
                self.recent_rows.append((tensor, data.shape[-1], self.log.sketcher.latest_rows))
        else:
            tensor.numbers = self.log.sketcher.integers(data)
        tensor.is_like = False

    def add_rows(self, tensor: Tensor, view: View) -> None:
        data, placement = view.data, view.form.placement
        if tensor.rows is not None or not view.is_backed or data.dim() < 2 or not data.is_floating_point():
            return
        is_small = data.shape[-1] <= PERIOD and data.numel() <= ROWS_MOST * data.shape[-1]
        if is_small and (placement is None or placement.has_whole_rows):
            measured = tensor
            while measured.is_like:
                measured = measured.sources[0]
            known = [rows for made, width, rows in self.recent_rows if made is measured and width == data.shape[-1]]
            tensor.rows = known[0] if known and data.is_contiguous() else self.log.sketcher.rows(data)

    def save(self, tensor: Tensor, view: View) -> None:
        if not tensor.is_saved and view.is_backed and (tensor.numbers is not None or tensor.is_like):
            writer.save_tensor(self.log, tensor, view.data)
