"""Other ways to compute the same thing: fused calls, and kernels whose insides the dumper does not see."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed.nn.functional as collectives
import torch.nn.functional as F
from jobs.batches import IGNORED
from jobs.recorder import unrecorded
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor
from transformers.modeling_outputs import CausalLMOutput


class RmsNorm(torch.autograd.Function):
    """The gain is `offset` plus the weight. `gain_twice` is a bug in the input's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, offset: float, gain_twice: bool) -> Tensor:
        with unrecorded():
            scale = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
            unit, gain = x.float() * scale, weight.float() + offset
            ctx.save_for_backward(unit, gain, scale)
            ctx.gain_twice = gain_twice
            return (unit * gain).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with unrecorded():
            unit, gain, scale = ctx.saved_tensors
            along = unit * (gradient * gain * unit).mean(-1, keepdim=True)
            across = gradient * gain - (along * gain if ctx.gain_twice else along)
            return across * scale, (gradient * unit).sum((0, 1)), None, None, None


class HeadAndLoss(torch.autograd.Function):
    """The output layer and the next token's cross entropy, without the logits ever being returned."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, scale: float, count: float) -> Tensor:
        with unrecorded(), torch.enable_grad():
            leaves = [tensor.detach().requires_grad_() for tensor in (x, weight)]
            logits = F.linear(*leaves)[:, :-1].float() * scale
            loss = F.cross_entropy(logits.transpose(1, 2), labels[:, 1:], ignore_index=IGNORED, reduction="sum") / count
            ctx.gradients = torch.autograd.grad(loss, leaves)
            return loss.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with unrecorded():
            return *(part * gradient for part in ctx.gradients), None, None, None


def use_norm_kernel(model: nn.Module, keeps_offset: bool = True, gain_twice: bool = False) -> None:
    def forward(norm: nn.Module, x: Tensor) -> Tensor:
        offset = float(keeps_offset and "Gemma" in type(norm).__name__)
        return RmsNorm.apply(x, norm.weight, 1e-6, offset, gain_twice)

    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm"):
            module.forward = partial(forward, module)


def use_head_kernel(model: nn.Module) -> None:
    def forward(labels: Tensor, num_items_in_batch: float, **inputs: Tensor) -> CausalLMOutput:
        x = model.model(**inputs).last_hidden_state
        return CausalLMOutput(HeadAndLoss.apply(x, model.lm_head.weight, labels, model.logit_scale, num_items_in_batch))

    model.forward = forward


def join_gate_and_up(model: nn.Module) -> None:
    def forward(mlp: nn.Module, x: Tensor) -> Tensor:
        gate, up = F.linear(x, torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])).chunk(2, -1)
        return mlp.down_proj(mlp.act_fn(gate) * up)

    for layer in model.model.layers:
        layer.mlp.forward = partial(forward, layer.mlp)


def write_out_gelu(model: nn.Module) -> None:
    for layer in model.biogpt.layers:
        layer.activation_fn.forward = lambda x: 0.5 * x * (1 + torch.erf(x * 0.5**0.5))


def convolve_each_document(model: nn.Module) -> None:
    """Keeps the short convolution within the documents of a packed row."""
    convolution, starts = model.model.layers[0].conv.conv, []

    def note_starts(_: nn.Module, __: Any, inputs: dict[str, Tensor]) -> None:
        starts[:] = [index for index, place in enumerate(inputs["position_ids"][0].tolist()) if not place]

    def forward(x: Tensor) -> Tensor:
        pieces = x.tensor_split(starts[1:], -1)
        return torch.cat([nn.Conv1d.forward(convolution, piece)[..., : piece.shape[-1]] for piece in pieces], -1)

    model.register_forward_pre_hook(note_starts, with_kwargs=True)
    convolution.forward = forward


def split_wide_norm(norm: nn.Module, mesh: DeviceMesh, bug: str) -> None:
    """Shards an RMSNorm that spans all heads. Its mean square needs every rank's heads."""

    def forward(x: Tensor) -> Tensor:
        square = x.float().pow(2).mean(-1, keepdim=True)
        if bug == "reduction-outside-autograd":
            torch.distributed.all_reduce(square.detach(), group=mesh.get_group())
            square = square / mesh.size()
        elif bug != "wide-norm-sees-one-shard":
            square = collectives.all_reduce(square, group=mesh.get_group()) / mesh.size()
        return (norm.weight.to_local() * (x.float() * torch.rsqrt(square + norm.variance_epsilon))).to(x.dtype)

    norm.weight = nn.Parameter(distribute_tensor(norm.weight.data, mesh, [Shard(0)]))
    norm.forward = forward


FUSIONS: dict[str, Callable[[nn.Module], None]] = {
    "norm-kernel": use_norm_kernel,
    "head-kernel": use_head_kernel,
    "joined-projections": join_gate_and_up,
    "plain-gelu": write_out_gelu,
    "document-convolution": convolve_each_document,
}
