"""Reduces a tensor to a few numbers, which stay on its device until the step ends.

A tensor is a matrix X of rows by its last dimension. With fixed matrices A and B of random signs, its sketch is AᵀXB,
and its row sketch is XB. docs/recording-format.md defines the signs. Nothing here draws from a random generator.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch

SIDE = 8
PERIOD = 1 << 18  # The signs repeat after this many rows or columns.
BLOCK = 1 << 24  # Elements that are converted at a time.
PLAIN_NORM_MOST = 1 << 16  # A CPU loses some of each square in a longer sum.
ROW_SEED, COLUMN_SEED, HASH_SEED = 0, 1, 2


class Floats(NamedTuple):
    least: torch.Tensor
    most: torch.Tensor
    norm: torch.Tensor
    sketch: torch.Tensor  # With a ninth row and column of ones, whose corner is the sum.


class Integers(NamedTuple):
    least: torch.Tensor
    most: torch.Tensor
    total: torch.Tensor
    hash: torch.Tensor
    norm: torch.Tensor


class Position(NamedTuple):
    """Where a shard lies in its whole tensor."""

    offsets: tuple[int, ...]
    whole: tuple[int, ...]


def _signed(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _mix(indexes: torch.Tensor, seed: int) -> torch.Tensor:
    """SplitMix64 of 3 * index + seed, in int64 arithmetic that wraps around."""
    z = (3 * indexes + seed + 1) * _signed(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = (z ^ ((z >> shift) & ((1 << (64 - shift)) - 1))) * _signed(factor)
    return z


@lru_cache(maxsize=None)
def _table(seed: int, size: int, device: torch.device) -> torch.Tensor:
    words = _mix(torch.arange(size, device="cpu"), seed)
    if seed == HASH_SEED:
        return (words | 1).to(device)
    signs = torch.ones(SIDE + 1, size, dtype=torch.float32, device="cpu")
    signs[:SIDE] -= 2 * ((words >> torch.arange(SIDE, device="cpu")[:, None]) & 1)
    return signs.to(device)


@lru_cache(maxsize=1024)
def _first(seed: int, count: int, device: torch.device) -> torch.Tensor:
    return _table(seed, max(1024, 1 << (count - 1).bit_length()), device)[..., :count]


def _signs(seed: int, indexes: torch.Tensor) -> torch.Tensor:
    return _table(seed, PERIOD, indexes.device)[:, indexes % PERIOD]


def product_bits(device: torch.device) -> int:
    """How many bits of a float32 the device's matrix products keep just now: 24, or 11 with TF32, or 8."""
    identity = torch.eye(64, dtype=torch.float32, device=device)
    probes = torch.ones(64, 64, dtype=torch.float32, device=device)
    probes[0], probes[1] = 1 + 2.0**-20, 1 + 2.0**-10
    keeps_24, keeps_11 = ((probes @ identity) == probes)[:2, 0].tolist()
    return 24 if keeps_24 else 11 if keeps_11 else 8


class Sketcher:
    """Serves one step. Its callers turn off autograd, autocast and dispatch modes."""

    def __init__(self) -> None:
        self.bits: dict[torch.device, int] = {}
        self.latest_rows: torch.Tensor | None = None  # What rows() would give for the tensor that floats() last took.

    def _times(self, signs: torch.Tensor, x: torch.Tensor, is_narrow: bool = False) -> torch.Tensor:
        """`signs` times xᵀ, since libraries make a wide product several times as fast as a tall one."""
        bits = self.bits.get(x.device) or self.bits.setdefault(x.device, product_bits(x.device))
        x = x.t()
        if bits == 24 or (is_narrow and bits == 11):
            return torch.mm(signs, x)
        # The job's own switches are left alone. A product with signs is exact in any mode for a part of 8 bits.
        high = x.bfloat16().float()
        middle = (x - high).bfloat16().float()
        return torch.mm(signs, high) + (torch.mm(signs, middle) + torch.mm(signs, x - high - middle))

    def _block(self, block: torch.Tensor, row_signs: torch.Tensor, column_signs: torch.Tensor) -> Floats:
        x = block.float()
        least, most = torch.aminmax(x)
        lengths = x if x.numel() <= PLAIN_NORM_MOST else torch.linalg.vector_norm(x, dim=1)
        self.latest_rows = self._times(column_signs, x, block.element_size() < 4)
        return Floats(least, most, torch.linalg.vector_norm(lengths), self._times(row_signs, self.latest_rows))

    def floats(self, tensor: torch.Tensor, position: Position | None = None) -> Floats:
        """The sketches of shards add up to that of their whole."""
        x = tensor if tensor.dim() == 2 else tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)
        height, width = x.shape
        device = x.device
        if position is None and height <= PERIOD and width <= PERIOD and height * width <= BLOCK:
            return self._block(x, _first(ROW_SEED, height, device), _first(COLUMN_SEED, width, device))

        offsets, whole = position or Position((0,) * tensor.dim(), tuple(tensor.shape))
        rows = torch.zeros(1, dtype=torch.int64, device=device)
        for offset, size, whole_size in zip(offsets[:-1], tensor.shape, whole):
            rows = (rows[:, None] * whole_size + torch.arange(offset, offset + size, device=device)).flatten()
        parts = []
        for left in range(0, width, PERIOD):
            right = min(left + PERIOD, width)
            column_signs = _signs(COLUMN_SEED, torch.arange(left, right, device=device) + offsets[-1])
            stride = min(BLOCK // (right - left), PERIOD)
            for top in range(0, height, stride):
                row_signs = _signs(ROW_SEED, rows[top : top + stride])
                parts.append(self._block(x[top : top + stride, left:right], row_signs, column_signs))
        self.latest_rows = None
        least, most, norms, sketches = (torch.stack(column) for column in zip(*parts))
        return Floats(least.min(), most.max(), torch.linalg.vector_norm(norms), sketches.sum(0))

    def rows(self, tensor: torch.Tensor) -> torch.Tensor:
        """Transposed, and with the sums as a ninth row. For a tensor of at most PERIOD columns."""
        x = tensor.reshape(-1, tensor.shape[-1])
        signs = _first(COLUMN_SEED, x.shape[1], x.device)
        parts = [self._times(signs, part.float(), x.element_size() < 4) for part in x.split(BLOCK // x.shape[1])]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def integers(self, tensor: torch.Tensor) -> Integers:
        """The hash has an odd factor for each position, so that any one change shows."""
        parts = []
        for index, part in enumerate(tensor.reshape(-1).split(PERIOD)):
            x = part.long()
            least, most = torch.aminmax(x)
            hashed = (x * _first(HASH_SEED, len(x), x.device)).sum()
            norm = torch.linalg.vector_norm(x.float())
            parts.append(Integers(least, most, x.sum(), hashed * (2 * index + 1) if index else hashed, norm))
        if len(parts) == 1:
            return parts[0]
        least, most, totals, hashes, norms = (torch.stack(column) for column in zip(*parts))
        return Integers(least.min(), most.max(), totals.sum(), hashes.sum(), torch.linalg.vector_norm(norms))
