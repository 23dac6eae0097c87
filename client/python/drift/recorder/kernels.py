"""--check, which runs each op again in higher precision, and --shake, which simulates a lower one."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map

from .log import Log, Tensor
from .placement import is_dtensor
from .schema import Schema

# Their results depend on the dtype by definition, or they only fill memory.
UNCHECKED = {"nan_to_num", "nan_to_num_", "nextafter", "frexp", "fill_", "zero_", "_local_scalar_dense"}
WITHOUT_FLOAT64 = ("npu", "mps")


class Reference(NamedTuple):
    args: Any
    kwargs: Any


def _draws_numbers(schema: Schema, args: Any, kwargs: Any) -> bool:
    rates = [
        args[position] if position < len(args) else kwargs.get(argument.name, argument.default)
        for position, argument in enumerate(schema.arguments)
        if argument.name == "dropout_p"
    ]
    return schema.is_random and rates != [0]


def prepare(log: Log, schema: Schema, args: Any, kwargs: Any) -> Reference | None:
    """Copies of the arguments in higher precision, made before the op can change them."""
    if schema.name in UNCHECKED or _draws_numbers(schema, args, kwargs):
        return None
    tensors: list[torch.Tensor] = []
    tree_map(lambda value: tensors.append(value) if isinstance(value, torch.Tensor) else None, (args, kwargs))
    if not any(tensor.is_floating_point() for tensor in tensors):
        return None
    if any(is_dtensor(tensor) for tensor in tensors):  # A second run might communicate.
        log.unchecked.add(schema.callee)
        return None
    wide = torch.float32 if tensors[0].device.type in WITHOUT_FLOAT64 else torch.float64

    def widen(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(wide if value.is_floating_point() else value.dtype, copy=True)
        return wide if isinstance(value, torch.dtype) and value.is_floating_point else value

    return Reference(*tree_map(widen, (args, kwargs)))


def _error_and_bias(result: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Both are 0 for a kernel that rounds the exact result once, to the nearest."""
    ideal = exact.to(result.dtype).to(exact.dtype)
    counts = ideal.isfinite()
    exact = exact.where(counts, 0)
    scale = exact.abs().max().clamp(min=torch.finfo(result.dtype).tiny)
    gap, exact = (result.to(exact.dtype) - ideal).where(counts, 0) / scale, exact / scale
    size = exact.square().sum().clamp(min=1)
    return torch.stack([(gap.square().sum() / size).sqrt(), (gap * exact).sum() / size]).float()


def check(log: Log, schema: Schema, func: Any, reference: Reference, made: list[tuple[Tensor, torch.Tensor]]) -> None:
    try:
        result = func(*reference.args, **reference.kwargs)
    except Exception:  # The kernel has no form in that precision.
        log.unchecked.add(schema.callee)
        return
    if result is None:  # It works in place on its first argument.
        result = reference.args[0]
    exact = [part for part in (result if isinstance(result, (list, tuple)) else [result]) if torch.is_tensor(part)]
    for (tensor, data), wide in zip(made, exact):
        if data.is_floating_point() and data.numel() and wide.shape == data.shape and wide.dtype != data.dtype:
            tensor.check = _error_and_bias(data, wide.to(data.device))


def _rounded(log: Log, data: torch.Tensor) -> torch.Tensor:
    rounded = data.to(getattr(torch, log.options.shake or "")).float()
    return rounded.where(rounded.isfinite(), data)  # Masks stay as they are.


def shake_inputs(log: Log, schema: Schema, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Rounds the weights where they are used, so that the optimizer keeps the whole ones."""

    def shaken(value: Any) -> Any:
        return _rounded(log, value) if isinstance(value, torch.Tensor) and value.dtype == torch.float32 else value

    if schema.name.endswith("batch_norm"):  # It writes to its running statistics without saying so.
        return args, kwargs
    return tuple(
        value if argument.is_written else shaken(value) for argument, value in zip(schema.arguments, args)
    ), kwargs


def shake(log: Log, data: torch.Tensor) -> None:
    if data.dtype == torch.float32 and 0 not in data.stride():
        data.copy_(_rounded(log, data))
