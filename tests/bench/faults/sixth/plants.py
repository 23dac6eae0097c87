"""Bugs that are planted in a model before it is wrapped. Those of a loop or a layout are in the job's own code."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from sixth import fusions


def tile_key_heads(model: nn.Module) -> None:
    sys.modules[type(model).__module__].repeat_kv = lambda x, times: x.repeat(1, times, 1, 1)


def default_rotary_base(model: nn.Module) -> None:
    config = copy.copy(model.config)
    config.rope_theta = 10000.0
    model.model.rotary_emb = type(model.model.rotary_emb)(config)


def geometric_slopes(model: nn.Module) -> None:
    def bias(heads: int, length: int, **_: Any) -> Tensor:
        slopes = torch.pow(2, torch.arange(1, heads + 1) * (-8 / heads))
        return torch.arange(1 - length, 1).view(1, 1, -1) * slopes.view(-1, 1, 1)

    model.transformer.build_mpt_alibi_tensor = bias


def weigh_by_biased_scores(model: nn.Module) -> None:
    router = model.model.layers[1].mlp.gate

    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        scores = F.linear(x.view(-1, x.shape[-1]).type(torch.float32), router.weight.type(torch.float32)).sigmoid()
        chosen = router.get_topk_indices(scores)
        weights = (scores + router.e_score_correction_bias).gather(1, chosen)
        weights /= weights.sum(dim=-1, keepdim=True) + 1e-20
        return chosen, weights * router.routed_scaling_factor

    router.forward = forward


def unmask_cross_attention(model: nn.Module) -> None:
    attention = model.model.decoder.layers[1].encoder_attn
    attention.register_forward_pre_hook(
        lambda _, args, named: (args, named | {"attention_mask": None}), with_kwargs=True
    )


def unmask_windows(model: nn.Module) -> None:
    model.swin.encoder.layers[0].blocks[1].get_attn_mask = lambda *_, **__: None


def shorten_position_offset(model: nn.Module) -> None:
    model.model.decoder.embed_positions.offset = 1


def detach_keys(model: nn.Module) -> None:
    projection = model.model.layers[1].self_attn.k_proj
    projection.forward = lambda x: F.linear(x.detach(), projection.weight, projection.bias)


def tighten_clamp(model: nn.Module) -> None:
    attention = model.model.layers[1].self_attn
    attention.config = copy.copy(attention.config)
    attention.config.clip_qkv = 1.0


def second_segment(model: nn.Module) -> None:
    model.electra.embeddings.token_type_ids.fill_(1)


def leave_out_of_reduction(model: nn.Module) -> None:
    model._ddp_params_and_buffers_to_ignore = ["model.layers.2.mlp.up_proj.weight"]


def swap_value_heads(model: nn.Module) -> None:
    for parameter in model.model.layers[1].self_attn.v_proj.parameters():
        parameter.data = torch.cat(parameter.data.chunk(2)[::-1])


def freeze_magnitudes(model: nn.Module) -> None:
    for path, parameter in model.named_parameters():
        if "magnitude" in path:
            parameter.requires_grad_(False)


def keep_adapter_dropout(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if "lora_dropout" in path:
            module.train()


def redraw_on_one_rank(model: nn.Module) -> None:
    """This one is planted after the wrapper has copied rank 0's weights."""
    if dist.get_rank() == 1:
        model.module.lm_head.weight.data.normal_(std=0.07)


PLANTS: dict[str, Callable[[nn.Module], None]] = {
    "key-heads-tiled": tile_key_heads,
    "rotary-base-defaulted": default_rotary_base,
    "slopes-for-six-heads": geometric_slopes,
    "routing-bias-in-weights": weigh_by_biased_scores,
    "cross-attention-sees-padding": unmask_cross_attention,
    "shifted-windows-unmasked": unmask_windows,
    "position-offset-short": shorten_position_offset,
    "keys-detached": detach_keys,
    "clamp-too-tight": tighten_clamp,
    "segment-defaults-to-one": second_segment,
    "weight-left-out-of-reduction": leave_out_of_reduction,
    "value-shards-swapped": swap_value_heads,
    "magnitudes-frozen": freeze_magnitudes,
    "adapter-dropout-in-serving": keep_adapter_dropout,
    "activation-backward-ungated": lambda model: fusions.use_activation_kernel(model.model.layers[1], False),
    "loss-kernel-adds-z-term": lambda model: fusions.use_loss_kernel(model, z=1e-4),
    "loss-kernel-counts-padding": lambda model: fusions.use_loss_kernel(model, counts_padding=True),
}


def plant(model: nn.Module, bug: str) -> None:
    if bug in PLANTS:
        PLANTS[bug](model)
