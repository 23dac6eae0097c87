"""More models of the transformers library, trained until attention is sharp and the loss is small."""

from functools import cached_property

import torch
import transformers as hf
from kernels import aten
from models.library import (
    FUSED,
    HEADS,
    RECOMPUTED,
    SAMPLES,
    SGD,
    SHAPE,
    TOKENS,
    WIDE,
    WIDTH,
    WORDS,
    Architecture,
    bug,
    control,
    tail_left_out,
    without_row_sum,
)
from plants import backward_kernel, batch_changed, forward_kernel, scaled_result, setting, weight
from torch import nn

UPDATES = 60
GROUPED = {**WIDE, "num_hidden_layers": 2, "num_key_value_heads": 2, "pad_token_id": None}


class Trained(Architecture):
    @cached_property
    def weights(self):
        torch.manual_seed(0)
        model = super().Model()
        optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
        for _ in range(UPDATES):
            model(**self.batch()).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict()

    def Model(self):
        model = super().Model()
        model.load_state_dict(self.weights)
        return model


def counting():
    """Each sample counts on in steps of 1, 2 or 3."""
    ids = (torch.randint(24, (SAMPLES, 1)) + torch.randint(1, 4, (SAMPLES, 1)) * torch.arange(TOKENS)) % 24 + 3
    return {"input_ids": ids, "labels": ids.clone()}


def masked_counting():
    ids = counting()["input_ids"]
    hidden = torch.rand(ids.shape) < 0.25
    return {"input_ids": ids.masked_fill(hidden, 2), "labels": ids.masked_fill(~hidden, -100)}


def stripes():
    labels = torch.randint(4, (8,))
    waves = torch.sin(torch.arange(16) * (labels.view(-1, 1, 1, 1) + 1) / 2)
    return {"pixel_values": waves + torch.randn(8, 3, 16, 16), "labels": labels}


def shifted_labels(batch):
    return {**batch, "labels": batch["labels"].roll(-1, 1)}


def times(factor):
    return lambda op, *args, **options: op(*args, **options) * factor


def controls(*more):
    return [control("bf16"), control("fp16", seed=1), control("bf16-autocast", "2-steps", steps=2, seed=2), *more]


ARCHITECTURES = {
    "mistral": Trained(
        hf.MistralForCausalLM,
        {**GROUPED, "num_hidden_layers": 4, "sliding_window": 8},
        counting,
        controls(
            control("bf16-split", "fused", variant=FUSED),
            bug("labels-shifted", "bf16", "The labels are shifted twice.", "", "", batch_changed(shifted_labels)),
            bug(
                "rsqrt",
                "bf16",
                "One rsqrt kernel returns 4% too much.",
                r"model\.layers\.3\.input_layernorm",
                "Torch.rsqrt",
                forward_kernel(aten.rsqrt, times(1.04)),
            ),
            bug(
                "matmul-backward",
                "bf16",
                "One projection's backward kernel returns half.",
                r"model\.layers\.1\.self_attn\.v_proj",
                "Functional.linear parameters_grad",
                backward_kernel(aten.mm, times(0.5)),
                backward=True,
            ),
        ),
    ),
    "qwen2moe": Trained(
        hf.Qwen2MoeForCausalLM,
        {
            **GROUPED,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 32,
            "num_experts": 6,
            "num_experts_per_tok": 2,
        },
        counting,
        controls(
            control("bf16-order", seed=3),
            bug(
                "weights-normalised",
                "bf16",
                "One router normalises the chosen experts' weights.",
                r"model\.layers\.0\.mlp",
                "",
                setting(norm_topk_prob=True),
            ),
            bug(
                "top-1",
                "bf16",
                "One router picks one expert, not two.",
                r"model\.layers\.1\.mlp",
                "Torch.topk",
                setting(top_k=1),
            ),
            bug(
                "gate-backward",
                "bf16",
                "One sigmoid backward kernel returns twice as much.",
                r"model\.layers\.1\.mlp",
                "",
                backward_kernel(aten.sigmoid_backward, times(2)),
                backward=True,
            ),
        ),
    ),
    "gptj": Trained(
        hf.GPTJForCausalLM,
        {
            "vocab_size": WORDS,
            "n_embd": WIDTH,
            "n_head": HEADS,
            "n_layer": 2,
            "rotary_dim": 8,
            "n_positions": TOKENS,
            "use_cache": False,
        },
        counting,
        controls(
            bug(
                "no-scale",
                "bf16",
                "One layer does not scale its scores.",
                r"transformer\.h\.1\.attn",
                "Tensor.__truediv__",
                setting(scale_attn=1.0),
            ),
            bug(
                "softmax-backward",
                "bf16",
                "Every softmax backward kernel leaves out the row sum.",
                r".*\.attn",
                "Functional.softmax",
                backward_kernel(aten._softmax_backward_data, without_row_sum),
                backward=True,
            ),
        ),
    ),
    "olmo2": Trained(
        hf.Olmo2ForCausalLM,
        {**GROUPED, "eos_token_id": 1},
        counting,
        controls(
            control("bf16", "recomputed", variant=RECOMPUTED),
            bug(
                "attention-backward",
                "bf16",
                "One layer's batched products return 20% too much going backward.",
                r"model\.layers\.1\.self_attn",
                "",
                backward_kernel(aten.bmm, times(1.2)),
                backward=True,
            ),
            bug(
                "sine-sign",
                "bf16",
                "The sine kernel has the wrong sign.",
                r"model\.rotary_emb",
                "Tensor.sin",
                forward_kernel(aten.sin, times(-1)),
            ),
        ),
    ),
    "mamba": Trained(
        hf.MambaForCausalLM,
        {"vocab_size": WORDS, "hidden_size": 24, "state_size": 4, "num_hidden_layers": 1, "use_cache": False},
        counting,
        controls(
            bug(
                "softplus",
                "bf16",
                "The step size goes through relu, not softplus.",
                r".*\.mixer",
                "",
                forward_kernel(aten.softplus, lambda _op, x, *_: x.relu()),
            ),
        ),
    ),
    "bart": Trained(
        hf.BartForConditionalGeneration,
        {
            "vocab_size": WORDS,
            "d_model": WIDTH,
            "encoder_layers": 1,
            "decoder_layers": 2,
            "encoder_ffn_dim": 96,
            "decoder_ffn_dim": 96,
            "encoder_attention_heads": HEADS,
            "decoder_attention_heads": HEADS,
            "dropout": 0.0,
            "max_position_embeddings": TOKENS,
            "use_cache": False,
        },
        counting,
        controls(
            control("bf16", "fused", variant=FUSED),
            bug(
                "embedding-scale",
                "bf16",
                "The embeddings are scaled by the root of the width.",
                r"model\.encoder\.embed_tokens",
                "Tensor.__mul__",
                setting(embed_scale=WIDTH**0.5),
            ),
            bug(
                "gain-gradient",
                "bf16",
                "One layer norm's gain gets half its gradient.",
                r"model\.decoder\.layers\.0\.final_layer_norm",
                "Functional.layer_norm parameters_grad",
                backward_kernel(aten.native_layer_norm_backward, scaled_result(1, 0.5)),
                backward=True,
            ),
        ),
    ),
    "albert": Trained(
        hf.AlbertForMaskedLM,
        {**WIDE, "embedding_size": 16, "num_hidden_layers": 4, "max_position_embeddings": TOKENS},
        masked_counting,
        controls(
            bug(
                "norm-eps",
                "bf16",
                "The embeddings' norm has eps 1e-3, not 1e-12.",
                r"albert\.embeddings\.LayerNorm",
                "Functional.layer_norm",
                setting(eps=1e-3),
            ),
            bug(
                "loss-backward",
                "bf16",
                "The loss's backward kernel divides by all tokens, not the masked ones.",
                "",
                "Functional.cross_entropy",
                backward_kernel(aten.nll_loss_backward, times(0.25)),
                backward=True,
            ),
        ),
    ),
    "neo": Trained(
        hf.GPTNeoForCausalLM,
        {
            **SHAPE,
            "num_layers": 2,
            "attention_types": [[["global", "local"], 1]],
            "window_size": 6,
            "max_position_embeddings": TOKENS,
        },
        counting,
        controls(
            bug(
                "window-ignored",
                "bf16",
                "The local layer attends to all earlier tokens.",
                r"transformer\.h\.1\.attn\.attention",
                "",
                weight(lambda mask: torch.ones_like(mask).tril(), "bias"),
            ),
            bug(
                "matmul-tail",
                "fp16",
                "One matmul kernel leaves out the last tile of its sum.",
                r"transformer\.h\.0\.attn\.attention\.q_proj",
                "Functional.linear",
                forward_kernel(aten.mm, tail_left_out),
            ),
        ),
    ),
    "resnet": Trained(
        hf.ResNetForImageClassification,
        {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [2, 1], "layer_type": "basic", "num_labels": 4},
        stripes,
        controls(
            bug(
                "frozen-norm",
                "bf16",
                "One batch norm is left in evaluation mode.",
                r"resnet\.encoder\.stages\.1\.layers\.0\.layer\.0\.normalization",
                "Functional.batch_norm",
                setting(training=False),
            ),
            bug(
                "weight-gradient",
                "bf16",
                "One convolution's weight gets twice its gradient.",
                r"resnet\.encoder\.stages\.0\.layers\.1\.layer\.0\.convolution",
                "Functional.conv2d parameters_grad",
                backward_kernel(aten.convolution_backward, scaled_result(1, 2)),
                backward=True,
            ),
        ),
        optimizer=SGD,
    ),
    "swin": Trained(
        hf.SwinForImageClassification,
        {
            "image_size": 16,
            "patch_size": 2,
            "embed_dim": 16,
            "depths": [2, 1],
            "num_heads": [2, 2],
            "window_size": 4,
            "drop_path_rate": 0.0,
            "num_labels": 4,
        },
        stripes,
        controls(
            bug(
                "activation",
                "bf16",
                "One feed-forward uses silu for gelu.",
                r"swin\.encoder\.layers\.1\.blocks\.0\.intermediate",
                "",
                setting(intermediate_act_fn=nn.SiLU()),
            ),
        ),
    ),
}
