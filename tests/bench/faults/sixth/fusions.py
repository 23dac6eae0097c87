"""Other ways to compute the same thing: fused calls, and kernels whose insides the dumper does not see."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from jobs.batches import IGNORED
from jobs.recorder import unrecorded
from torch import Tensor, nn


class SquaredRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gated_backward: bool) -> Tensor:
        with unrecorded():
            ctx.save_for_backward(x.relu() if gated_backward else x)
            return x.float().relu().square().to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        with unrecorded():
            return 2 * ctx.saved_tensors[0] * gradient, None


class MeanLoss(torch.autograd.Function):
    """The next token's cross entropy. `z` weighs the square of the softmax's log-normaliser."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, count: float, z: float) -> Tensor:
        with unrecorded():
            targets, wide = F.pad(labels, (0, 1), value=IGNORED)[:, 1:, None], logits.float()
            wanted, shares = targets == torch.arange(logits.shape[-1]), (targets != IGNORED) / count
            total = wide.logsumexp(-1, keepdim=True)
            ctx.save_for_backward(((wide - total).exp() * (1 + 2 * z * total) - wanted.float()) * shares)
            return ((total + z * total.square() - (wide * wanted).sum(-1, keepdim=True)) * shares).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        with unrecorded():
            return ctx.saved_tensors[0] * gradient, None, None, None


def use_activation_kernel(model: nn.Module, gated_backward: bool = True) -> None:
    for path, module in model.named_modules():
        if path.endswith("act_fn"):
            module.forward = lambda x: SquaredRelu.apply(x, gated_backward)


def use_loss_kernel(model: nn.Module, z: float = 0.0, counts_padding: bool = False) -> None:
    def loss(logits: Tensor, labels: Tensor, num_items_in_batch: float, **_: Any) -> Tensor:
        return MeanLoss.apply(logits, labels, labels.numel() if counts_padding else num_items_in_batch, z)

    model.loss_function = loss


def write_out_layer_norms(model: nn.Module) -> None:
    def forward(norm: nn.LayerNorm, x: Tensor) -> Tensor:
        centred = x.float() - x.float().mean(-1, keepdim=True)
        unit = centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + norm.eps)
        return unit.to(x.dtype) * norm.weight + norm.bias

    for module in model.modules():
        if isinstance(module, nn.LayerNorm):
            module.forward = partial(forward, module)


def write_out_silu(model: nn.Module) -> None:
    for layer in model.model.layers:
        layer.mlp.act_fn.forward = lambda x: x * torch.sigmoid(x)


FUSIONS: dict[str, Callable[[nn.Module], None]] = {
    "activation-kernel": use_activation_kernel,
    "loss-kernel": use_loss_kernel,
    "plain-layer-norm": write_out_layer_norms,
    "plain-silu": write_out_silu,
}
