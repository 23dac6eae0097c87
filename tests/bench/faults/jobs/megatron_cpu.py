"""Lets Megatron-Core 0.12 run on a CPU. It patches PyTorch, so only a rank's own process may call it."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any

import torch
from megatron.core import tensor_parallel
from megatron.core.transformer import torch_norm


def on_cpu(create: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @wraps(create)
    def created(*args: Any, **kwargs: Any) -> torch.Tensor:
        return create(*args, **(kwargs | {"device": "cpu"} if kwargs.get("device") == "cuda" else kwargs))

    return created


def make_norm(_: type, config: Any, hidden_size: int, eps: float = 1e-5, **__: Any) -> torch.nn.Module:
    """Megatron's wrapper refuses sequence parallelism, which only needs a mark on the weights."""
    norm = (torch.nn.RMSNorm if config.normalization == "RMSNorm" else torch.nn.LayerNorm)(hidden_size, eps=eps)
    for parameter in norm.parameters():
        parameter.sequence_parallel = config.sequence_parallel
    return norm


def patch() -> None:
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    torch.Tensor.cuda = lambda self, *_, **__: self
    torch.zeros, torch.ones, torch.tensor = map(on_cpu, (torch.zeros, torch.ones, torch.tensor))
    torch_norm.WrappedTorchNorm.__new__ = make_norm
    # No job here has dropout.
    type(tensor_parallel.get_cuda_rng_tracker()).fork = lambda *_, **__: nullcontext()
