"""Other ways to compute the same thing: fused calls, and kernels whose insides the dumper does not see."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from jobs.batches import IGNORED
from jobs.recorder import unrecorded
from torch import Tensor, nn


class NormKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, whole_backward: bool) -> Tensor:
        with unrecorded():
            scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
            ctx.save_for_backward(x.float() * scale, scale, weight)
            ctx.whole_backward = whole_backward
            return (x.float() * scale * weight).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        with unrecorded():
            unit, scale, weight = ctx.saved_tensors
            inner = gradient.float() * weight
            if ctx.whole_backward:
                inner = inner - unit * (inner * unit).mean(-1, keepdim=True)
            return inner * scale, (gradient * unit).flatten(0, -2).sum(0), None, None


class TokenLossKernel(torch.autograd.Function):
    """Cross entropy for each token, with the gradient worked out in the forward pass."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, scalar_gradient: bool) -> Tensor:
        with unrecorded():
            valid = (labels != IGNORED)[:, None]
            wanted, logs = F.one_hot(labels.clamp(min=0), logits.shape[1]), logits.log_softmax(-1)
            ctx.save_for_backward((logs.exp() - wanted) * valid)
            ctx.scalar_gradient = scalar_gradient
            return -(logs * wanted * valid).sum(-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        with unrecorded():
            return ctx.saved_tensors[0] * (gradient[0] if ctx.scalar_gradient else gradient[:, None]), None, None


def weighted_loss(per_token: Callable[..., Tensor], logits: Tensor, labels: Tensor, **kwargs: Any) -> Tensor:
    """The first six tokens of a row are its prompt, which counts for less."""
    targets = F.pad(labels, (0, 1), value=IGNORED)[:, 1:]
    weights = torch.where(torch.arange(labels.shape[1]) < 6, 0.7, 1.0).repeat(len(labels))
    return (per_token(logits.float().flatten(0, 1), targets.flatten()) * weights).sum() / kwargs["num_items_in_batch"]


def norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if type(module).__name__.endswith("RMSNorm")]


def use_rms_norm(model: nn.Module) -> None:
    for norm in norms(model):
        norm.forward = lambda x, norm=norm: F.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)


def use_norm_kernel(model: nn.Module, whole_backward: bool = True) -> None:
    for norm in norms(model):
        norm.forward = lambda x, norm=norm: NormKernel.apply(x, norm.weight, norm.variance_epsilon, whole_backward)


def use_weighted_loss(model: nn.Module) -> None:
    model.loss_function = partial(weighted_loss, lambda x, y: F.cross_entropy(x, y, reduction="none"))


def use_loss_kernel(model: nn.Module, scalar_gradient: bool = False) -> None:
    model.loss_function = partial(weighted_loss, lambda x, y: TokenLossKernel.apply(x, y, scalar_gradient))


def use_one_matmul(model: nn.Module) -> None:
    def forward(mlp: nn.Module, x: Tensor) -> Tensor:
        gate, up = F.linear(x, torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])).chunk(2, -1)
        return mlp.down_proj(F.silu(gate) * up)

    for layer in model.model.layers:
        layer.mlp.forward = partial(forward, layer.mlp)


FUSIONS: dict[str, Callable[[nn.Module], None]] = {
    "rms-norm": use_rms_norm,
    "norm-kernel": use_norm_kernel,
    "weighted-loss": use_weighted_loss,
    "loss-kernel": use_loss_kernel,
    "one-matmul": use_one_matmul,
}
