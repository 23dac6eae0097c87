"""Bugs that are planted in a model before it is wrapped. Those of a loop or a layout are in the job's own code."""

import copy
from collections.abc import Callable

import torch
from jobs.recorder import unrecorded
from torch import Tensor, nn

from seventh import fusions

Plant = Callable[[nn.Module], None]


def setting(path: str, name: str, value: object) -> Plant:
    def plant(model: nn.Module) -> None:
        owner = model
        for part in filter(None, path.split(".")):
            owner = getattr(owner, part)
        if not hasattr(owner, name):
            raise AttributeError(f"{path} has no setting {name}")
        setattr(owner, name, value)

    return plant


def rewritten(path: str, change: Callable[[Tensor], Tensor]) -> Plant:
    def plant(model: nn.Module) -> None:
        weight = model.get_parameter(path)
        weight.data = change(weight.data).contiguous()

    return plant


def unscale_global_positions(model: nn.Module) -> None:
    tables = model.model.rotary_embs
    tables["full_attention"].inv_freq = tables["sliding_attention"].inv_freq


def rotate_whole_heads(model: nn.Module) -> None:
    config = copy.copy(model.config)
    config.partial_rotary_factor = 1.0
    model.model.rotary_emb = type(model.model.rotary_emb)(config)


def keep_convolution_tail(model: nn.Module) -> None:
    convolution = model.model.layers[0].conv.conv
    convolution.forward = lambda x: nn.Conv1d.forward(convolution, x)[..., -x.shape[-1] :]


def lose_head_gradient(model: nn.Module) -> None:
    head = model.lm_head
    head.forward = lambda x: nn.functional.linear(x, head.weight.detach())


def swap_norms(model: nn.Module) -> None:
    block = model.distilbert.transformer.layer[1]
    for ours, theirs in zip(block.sa_layer_norm.parameters(), block.output_layer_norm.parameters(), strict=True):
        ours.data, theirs.data = theirs.data, ours.data


def train_base_norms(model: nn.Module) -> None:
    for path, parameter in model.named_parameters():
        if "norm" in path:
            parameter.requires_grad_()


def corrupt_one_value(projection: nn.Module) -> None:
    """In the next pass only, one element of the result gets a wrong exponent."""

    def forward(x: Tensor) -> Tensor:
        del projection.forward
        result = projection.forward(x)
        with unrecorded():
            result.data[1, 4, 9] = 24.0
        return result

    projection.forward = forward


PLANTS: dict[str, Plant] = {
    "norm-kernel-drops-offset": lambda model: fusions.use_norm_kernel(model, keeps_offset=False),
    "norm-backward-gain-twice": lambda model: fusions.use_norm_kernel(model, gain_twice=True),
    "global-layer-rotated": setting("model.layers.1.self_attn", "sliding_window", 6),
    "window-one-too-wide": setting("config", "sliding_window", 7),
    "head-kernel-drops-scale": setting("", "logit_scale", 1.0),
    "global-positions-unscaled": unscale_global_positions,
    "frequencies-cast-with-model": lambda model: model.to(torch.bfloat16),
    "convolution-sees-ahead": keep_convolution_tail,
    "whole-heads-rotated": rotate_whole_heads,
    "tied-gradient-overwritten": lose_head_gradient,
    "block-norms-swapped": swap_norms,
    "base-norms-trained": train_base_norms,
    "pool-counts-border": setting("poolformer.encoder.block.1.0.pooling.pool", "count_include_pad", True),
    "router-jitter-on": setting("model.layers.1.block_sparse_moe", "jitter_noise", 0.2),
    "embeddings-unscaled": setting("biogpt.embed_tokens", "embed_scale", 1.0),
    "decoder-starts-with-end": setting("config", "decoder_start_token_id", 2),
    "embedding-gradient-by-frequency": setting("model.embed_tokens", "scale_grad_by_freq", True),
    "patch-kernel-transposed": rewritten("dinov2.embeddings.patch_embeddings.projection.weight", lambda w: w.mT),
    "sines-and-cosines-swapped": rewritten("model.encoder.embed_positions.weight", lambda w: w.roll(24, 1)),
    "shard-read-short": rewritten(
        "model.layers.1.mlp.up_proj.weight", lambda w: w.index_fill(0, torch.arange(len(w) - 12, len(w)), 0)
    ),
}


def plant(model: nn.Module, bug: str) -> None:
    if bug in PLANTS:
        PLANTS[bug](model)
