"""Changes to a model before it is wrapped: equivalent rewrites, and bugs."""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
import torch.nn.functional as F
from jobs.recorder import unrecorded
from torch import Tensor, nn
from transformers.models.glm4 import modeling_glm4
from transformers.models.gpt_oss import modeling_gpt_oss
from transformers.models.llama import modeling_llama

Change = Callable[[nn.Module], Any]


def assign(path: str, name: str, value: object) -> Change:
    return lambda model: setattr(attrgetter(path)(model), name, value)


def convert(pattern: str, change: Callable[[Tensor], Tensor]) -> Change:
    """A checkpoint converter's mistake, in every weight whose name matches `pattern`."""

    def plant(model: nn.Module) -> None:
        for name, weight in model.named_parameters():
            if re.search(pattern, name):
                weight.data = change(weight.data).reshape(weight.shape).contiguous()

    return plant


def use_sink_kernel(model: nn.Module, sinks: bool = True) -> None:
    """sdpa, in which the sink is one more key with a value of zero."""

    def attend(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **_: Any) -> tuple[Tensor, None]:
        mask = mask[..., : k.shape[2]].expand(*q.shape[:3], -1)
        if sinks:
            mask = torch.cat([mask, module.sinks.view(-1, 1, 1).expand(*q.shape[:3], 1)], -1)
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2), None

    modeling_gpt_oss.eager_attention_forward = attend


def use_native_norms(model: nn.Module) -> None:
    for norm in model.modules():
        if type(norm).__name__.endswith("RMSNorm"):
            norm.forward = lambda x, norm=norm: F.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)


def use_softmax_kernel(model: nn.Module, differentiable: bool = True) -> None:
    def softmax(x: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
        with unrecorded():
            return torch.softmax(x if differentiable else x.detach(), dim, dtype)

    F.softmax = softmax


def use_chunked_loss(model: nn.Module, skips_rest: bool = False) -> None:
    def loss(logits: Tensor, labels: Tensor, num_items_in_batch: float, **_: Any) -> Tensor:
        logits, labels = logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
        chunks = list(zip(logits.split(50), labels.split(50), strict=True))
        chunks = chunks[: len(labels) // 50] if skips_rest else chunks
        return sum(F.cross_entropy(x.float(), y, reduction="sum") for x, y in chunks) / num_items_in_batch

    model.loss_function = loss


def rotate_halves(_: nn.Module) -> None:
    modeling_glm4.rotate_half = modeling_llama.rotate_half


def scale_local_positions(model: nn.Module) -> None:
    model.model.rotary_emb_local.inv_freq /= model.config.rope_scaling["factor"]


def scale_experts_again(model: nn.Module) -> None:
    block = model.model.layers[1].mlp
    routed = block.moe
    block.moe = lambda *inputs: routed(*inputs) * model.config.routed_scaling_factor


def scale_by_head_width(model: nn.Module) -> None:
    for layer in model.model.layers:
        layer.self_attn.scaling = layer.self_attn.head_dim**-0.5


def use_exact_gelu(model: nn.Module) -> None:
    for layer in model.vision_model.encoder.layers:
        layer.mlp.activation_fn.forward = lambda x: F.gelu(x)


def scale_adapters_by_rank(model: nn.Module) -> None:
    for layer in model.modules():
        if hasattr(layer, "lora_alpha"):
            layer.scaling["default"] = layer.lora_alpha["default"] / layer.r["default"]


CHANGES: dict[str, Change] = {
    "sink-kernel": use_sink_kernel,
    "native-norms": use_native_norms,
    "softmax-kernel": use_softmax_kernel,
    "chunked-loss": use_chunked_loss,
    "channels-last": lambda model: model.to(memory_format=torch.channels_last),
    "sinks-dropped": lambda model: use_sink_kernel(model, sinks=False),
    "softmax-without-backward": lambda model: use_softmax_kernel(model, differentiable=False),
    "last-loss-chunk-skipped": lambda model: use_chunked_loss(model, skips_rest=True),
    "rotary-pairs-halves": rotate_halves,
    "local-positions-scaled": scale_local_positions,
    "experts-scaled-twice": scale_experts_again,
    "scores-scaled-by-head-width": scale_by_head_width,
    "gelu-for-quick-gelu": use_exact_gelu,
    "rslora-scale-ignored": scale_adapters_by_rank,
    "yarn-factor-lost": assign("model.rotary_emb", "attention_scaling", 1.0),
    "residual-after-norm": assign("transformer.h.1", "apply_residual_connection_post_layernorm", True),
    "norm-epsilon-defaulted": assign("model.layers.0.input_layernorm", "variance_epsilon", 1e-5),
    "head-input-rescaled": assign("config", "tie_word_embeddings", True),
    "square-experts-transposed": convert("experts.down_proj$", lambda w: w.mT),
    "fused-heads-not-regrouped": convert("query_key_value", lambda w: w.view(4, 3, -1).transpose(0, 1)),
    "query-rows-not-permuted": convert("layers.1.self_attn.q_proj", lambda w: w.view(4, 2, 8, -1).transpose(1, 2)),
    "response-norm-not-loaded": convert("stages.1.layers.0.grn", torch.zeros_like),
}


def apply(model: nn.Module, *names: str) -> None:
    """Other names are bugs of a job's own code."""
    for name in names:
        if name in CHANGES:
            CHANGES[name](model)
