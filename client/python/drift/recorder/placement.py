"""How a tensor that is spread over ranks lies on this one."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from .sketch import Position


class Placement(NamedTuple):
    on_axes: tuple[str, ...]  # For each axis of the mesh: "copied", "partial" or the dimension that is sliced.
    part: int  # Ranks that hold the same part hold copies.
    part_count: int
    position: Position

    @property
    def has_whole_rows(self) -> bool:
        return "partial" not in self.on_axes and str(len(self.position.whole) - 1) not in self.on_axes


def is_dtensor(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"


def local_part(tensor: Any, waits: bool) -> Any:
    """The plain tensor inside a DTensor, or inside the result of a collective, which may not have ended yet."""
    if is_dtensor(tensor):
        tensor = tensor._local_tensor
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        if waits:
            tensor.trigger_wait()
        tensor = tensor.elem
    return tensor


@lru_cache(maxsize=4096)
def _on_mesh(whole: tuple[int, ...], mesh: Any, placements: tuple[Any, ...], coordinate: tuple[int, ...]) -> Placement:
    offsets, sizes = [0] * len(whole), list(whole)
    on_axes, part, part_count = [], 0, 1
    for axis, placement in enumerate(placements):
        if placement.is_replicate():
            on_axes.append("copied")
            continue
        on_axes.append("partial" if placement.is_partial() else str(placement.dim))
        part, part_count = part * mesh.size(axis) + coordinate[axis], part_count * mesh.size(axis)
    # FSDP2 cuts what tensor parallelism has left, although its axis comes first. It calls that a strided shard.
    for axis in sorted(range(len(placements)), key=lambda axis: hasattr(placements[axis], "split_factor")):
        if on_axes[axis].isdigit():
            dim = placements[axis].dim
            chunk = -(-sizes[dim] // mesh.size(axis))
            start = min(chunk * coordinate[axis], sizes[dim])
            offsets[dim] += start
            sizes[dim] = min(chunk, sizes[dim] - start)
    return Placement(tuple(on_axes), part, part_count, Position(tuple(offsets), whole))


def of_dtensor(tensor: Any) -> Placement | None:
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return None
    return _on_mesh(tuple(tensor.shape), tensor.device_mesh, tuple(tensor.placements), tuple(coordinate))


def of_megatron(parameter: Any) -> Placement | None:
    """It holds for the parameter's gradient too."""
    state = sys.modules.get("megatron.core.parallel_state")
    if not state or not getattr(parameter, "tensor_model_parallel", False):
        return None
    rank, count = state.get_tensor_model_parallel_rank(), state.get_tensor_model_parallel_world_size()
    dim = parameter.partition_dim % parameter.dim()
    offsets = tuple(rank * size if at == dim else 0 for at, size in enumerate(parameter.shape))
    whole = tuple(count * size if at == dim else size for at, size in enumerate(parameter.shape))
    return Placement((str(dim),), rank, count, Position(offsets, whole)) if count > 1 else None
