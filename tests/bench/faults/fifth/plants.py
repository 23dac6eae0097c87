"""Bugs that are planted in a model before it is wrapped. Those of a loop or a layout are in the job's own code."""

from collections.abc import Callable

import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from fifth import fusions


def untie(model: nn.Module) -> None:
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.detach().clone())


def lose_frequencies(model: nn.Module) -> None:
    if dist.get_rank():
        model.model.rotary_emb.inv_freq.zero_()


def renormalise_routing(model: nn.Module) -> None:
    for layer in model.model.layers:
        layer.mlp.norm_topk_prob = True


def centre_one_norm(model: nn.Module) -> None:
    norm = model.model.layers[1].post_attention_layernorm
    norm.forward = lambda x: F.layer_norm(x, x.shape[-1:], norm.weight, None, norm.variance_epsilon)


def merge_but_keep_adapter(model: nn.Module) -> None:
    layer = model.base_model.model.model.layers[1].mlp.down_proj
    layer.base_layer.weight.data += layer.get_delta_weight("default")


def reuse_first_layer(model: nn.Module) -> None:
    model.model.layers[1].load_state_dict(model.model.layers[0].state_dict())


def set_to(path: str, attribute: str, value: object) -> Callable[[nn.Module], None]:
    return lambda model: setattr(model.get_submodule(path), attribute, value)


PLANTS: dict[str, Callable[[nn.Module], None]] = {
    "fsdp-embeddings-untied": untie,
    "fsdp-frequencies-lost": lose_frequencies,
    "routing-renormalised": renormalise_routing,
    "fused-norm-centres": centre_one_norm,
    "adapter-applied-twice": merge_but_keep_adapter,
    "stage-loads-first-layer": reuse_first_layer,
    "norm-kernel-short-backward": lambda model: fusions.use_norm_kernel(model.model.layers[0], whole_backward=False),
    "loss-kernel-scalar-gradient": lambda model: fusions.use_loss_kernel(model, scalar_gradient=True),
    "residual-multiplier-lost": set_to("model.layers.1", "residual_multiplier", 1.0),
    "relu-for-gelu": set_to("bert.encoder.layer.1.intermediate", "intermediate_act_fn", nn.ReLU()),
    "position-buckets-stretched": set_to(
        "decoder.block.0.layer.0.SelfAttention", "relative_attention_max_distance", 128
    ),
}


def plant(model: nn.Module, bug: str) -> None:
    if bug in PLANTS:
        PLANTS[bug](model)
