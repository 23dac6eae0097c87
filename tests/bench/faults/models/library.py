"""Tiny, randomly initialised models of the transformers library, with the bugs that porting them causes."""

from dataclasses import dataclass
from functools import partial

import torch
import transformers as hf
from cases import Bug, Case, Variant
from kernels import aten
from plants import backward_kernel, forward_kernel, gradients_kept, scaled_result, setting, weight
from torch import nn

WORDS, WIDTH, HEADS, TOKENS, SAMPLES = 64, 48, 4, 24, 2
SHAPE = {"vocab_size": WORDS, "hidden_size": WIDTH, "num_attention_heads": HEADS, "use_cache": False}
WIDE = {**SHAPE, "intermediate_size": 96}


def text():
    ids = torch.randint(1, WORDS, (SAMPLES, TOKENS))
    return {"input_ids": ids, "labels": ids.clone()}


def padded_text():
    ids, mask = text()["input_ids"], torch.ones(SAMPLES, TOKENS, dtype=torch.long)
    mask[1, -7:] = 0
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def translation():
    return {**padded_text(), "labels": torch.randint(1, WORDS, (SAMPLES, TOKENS // 2))}


def images():
    return {"pixel_values": torch.randn(4, 3, 16, 16), "labels": torch.randint(10, (4,))}


@dataclass
class Architecture:
    kind: type
    config: dict
    batch: object
    CASES: list
    optimizer: object = partial(torch.optim.AdamW, lr=1e-3)
    MICRO_BATCHES: int = 1

    def Model(self):
        model = self.kind(self.kind.config_class(**{"attn_implementation": "eager", **self.config}))
        # As after some training, biases are not all zero and gains not all one.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.data += 0.02 * torch.randn(parameter.shape)
        return model.train()


def config_setting(**values):
    return lambda run, module: setting(**values)(run, module.config)


def bug(name, noise, *fields, steps=1, task="statistics", variant=None, **options):
    return Case(name, noise, Bug(*fields, **options), steps=steps, task=task, variant=variant)


def control(noise, name="", **options):
    return Case(f"control-{name or noise}", noise, **options)


def without_row_sum(op, gradient, output, *args):
    return (gradient * output).to(op(gradient, output, *args).dtype)


def tail_left_out(op, left, right):
    return op(left[..., :-8], right[..., :-8, :])


def last_write_wins(_op, gradient, indices, words, *_):
    return gradient.new_zeros(words, gradient.shape[-1]).index_put_((indices,), gradient)


FUSED = Variant("the target calls fused attention", "", config_setting(_attn_implementation="sdpa"))
RECOMPUTED = Variant("the target recomputes each layer", "", lambda _run, model: model.gradient_checkpointing_enable())
RECOMPUTED_IN_PLACE = Variant(
    "the target recomputes each layer without re-entering autograd",
    "",
    lambda _run, model: model.gradient_checkpointing_enable({"use_reentrant": False}),
)
SGD = partial(torch.optim.SGD, lr=0.05, momentum=0.9)

ARCHITECTURES = {
    "qwen2": Architecture(
        hf.Qwen2ForCausalLM,
        {**WIDE, "num_hidden_layers": 2, "num_key_value_heads": 2, "initializer_range": 0.08},
        padded_text,
        [
            control("bf16"),
            control("bf16", "fused", variant=FUSED),
            control("bf16-autocast", "3-steps", steps=3, seed=1),
            bug(
                "gain-lost",
                "bf16",
                "One norm's gain is not loaded.",
                r"model\.layers\.1\.input_layernorm",
                "Tensor.__mul__",
                weight(torch.ones_like),
            ),
            bug(
                "head-scale",
                "bf16",
                "Scores are scaled by the model's width, not the head's.",
                r".*\.self_attn",
                "Tensor.__mul__",
                setting(scaling=WIDTH**-0.5),
            ),
            bug(
                "embedding-backward",
                "bf16",
                "The embedding's backward kernel overwrites where it should add.",
                r"model\.embed_tokens",
                "Functional.embedding parameters_grad",
                backward_kernel(aten.embedding_dense_backward, last_write_wins),
                backward=True,
            ),
        ],
    ),
    "qwen3moe": Architecture(
        hf.Qwen3MoeForCausalLM,
        {
            **WIDE,
            "num_hidden_layers": 2,
            "num_key_value_heads": 2,
            "head_dim": 12,
            "moe_intermediate_size": 32,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
            "initializer_range": 0.05,
            "output_router_logits": True,
        },
        text,
        [
            control("bf16"),
            control("fp16", "2-steps", steps=2, seed=1),
            control("bf16-autocast", seed=2),
            bug(
                "weights-not-normalised",
                "bf16",
                "One router does not normalise the chosen experts' weights.",
                r"model\.layers\.1\.mlp",
                "",
                setting(norm_topk_prob=False),
            ),
            bug(
                "silu-backward",
                "bf16",
                "One expert's silu backward kernel returns half.",
                r"model\.layers\.0\.mlp\.experts\.1\.act_fn",
                "Functional.silu",
                backward_kernel(aten.silu_backward, lambda op, *args: op(*args) / 2),
                backward=True,
            ),
        ],
    ),
    "gemma2": Architecture(
        hf.Gemma2ForCausalLM,
        {
            **WIDE,
            "num_hidden_layers": 2,
            "num_key_value_heads": 2,
            "head_dim": 12,
            "query_pre_attn_scalar": 12,
            "sliding_window": 8,
            "attn_logit_softcapping": 5.0,
            "initializer_range": 0.1,
        },
        text,
        [
            control("bf16"),
            control("fp16", "recomputed", variant=RECOMPUTED),
            bug(
                "no-soft-cap",
                "bf16",
                "One layer does not cap its scores: the calls are absent.",
                r"model\.layers\.1\.self_attn",
                "",
                setting(attn_logit_softcapping=None),
            ),
            bug(
                "gain-plus-one",
                "bf16",
                "One norm's gain is loaded with its 1 already added.",
                r"model\.layers\.1\.pre_feedforward_layernorm",
                "",
                weight(lambda gain: gain + 1),
            ),
            bug(
                "tanh-backward",
                "bf16",
                "The tanh backward kernel uses the sigmoid's slope.",
                r"model\.layers\.\d\.self_attn",
                "Torch.tanh",
                backward_kernel(aten.tanh_backward, lambda _op, gradient, y: gradient * y * (1 - y)),
                backward=True,
            ),
        ],
    ),
    "phi": Architecture(
        hf.PhiForCausalLM,
        {**WIDE, "num_hidden_layers": 2, "partial_rotary_factor": 0.5},
        text,
        [
            control("fp16"),
            control("bf16", "2-steps", steps=2),
            control("bf16", "tensors", task="tensor"),
            bug(
                "norm-backward",
                "fp16",
                "One layer norm's backward kernel returns 10% too much for its input.",
                r"model\.layers\.1\.input_layernorm",
                "Functional.layer_norm",
                backward_kernel(aten.native_layer_norm_backward, scaled_result(0, 1.1)),
                backward=True,
            ),
            bug(
                "gradients-kept",
                "bf16",
                "One layer's gradients are not zeroed.",
                r"model\.layers\.0\.mlp\.fc1",
                "parameters_grad",
                gradients_kept,
                backward=True,
                step=1,
                steps=2,
            ),
            bug(
                "heads-reordered",
                "bf16",
                "One query weight is loaded with its heads in another order.",
                r"model\.layers\.1\.self_attn\.q_proj",
                "Functional.linear",
                weight(lambda w: w.roll(12, 0)),
                task="tensor",
            ),
        ],
    ),
    "neox": Architecture(
        hf.GPTNeoXForCausalLM,
        {**WIDE, "num_hidden_layers": 3, "rotary_pct": 0.5, "initializer_range": 0.1},
        text,
        [
            control("bf16-split"),
            control("fp16-own-scale", "fused", variant=FUSED),
            control("bf16-order", "recomputed", variant=RECOMPUTED_IN_PLACE),
            bug(
                "serial-residual",
                "bf16-split",
                "One layer runs attention and feed-forward in series.",
                r"gpt_neox\.layers\.1",
                "",
                setting(use_parallel_residual=False),
            ),
            bug(
                "softmax-axis",
                "bf16-split",
                "One softmax kernel normalises over the queries.",
                r"gpt_neox\.layers\.2\.attention",
                "Functional.softmax",
                forward_kernel(aten._softmax, lambda op, x, _axis, widen: op(x, -2, widen)),
            ),
        ],
    ),
    "falcon": Architecture(
        hf.FalconForCausalLM,
        {**SHAPE, "num_hidden_layers": 6, "initializer_range": 0.06},
        padded_text,
        [
            control("bf16"),
            control("fp16-autocast"),
            bug(
                "matmul-tail",
                "bf16",
                "One matmul kernel leaves out the last tile of its sum.",
                r"transformer\.h\.4\.mlp\.dense_4h_to_h",
                "Tensor.__matmul__",
                forward_kernel(aten.mm, tail_left_out),
            ),
        ],
        optimizer=SGD,
    ),
    "bloom": Architecture(
        hf.BloomForCausalLM,
        {**SHAPE, "num_hidden_layers": 2, "initializer_range": 0.08},
        padded_text,
        [
            control("bf16"),
            control("fp16", "3-steps", steps=3, seed=1),
            bug(
                "alibi-scaled",
                "bf16",
                "ALiBi is scaled along with the scores.",
                r".*\.self_attention",
                "",
                setting(beta=12**-0.5),
            ),
            bug(
                "residual-after-norm",
                "bf16",
                "One block takes its residual after the norm.",
                r"transformer\.h\.1",
                "",
                setting(apply_residual_connection_post_layernorm=True),
            ),
        ],
        optimizer=SGD,
    ),
    "bert": Architecture(
        hf.BertForMaskedLM,
        {
            **WIDE,
            "num_hidden_layers": 3,
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
            "max_position_embeddings": TOKENS,
            "initializer_range": 0.06,
        },
        padded_text,
        [
            control("bf16"),
            control("bf16-autocast", "2-steps", steps=2, seed=1),
            control("fp16", "recomputed", variant=RECOMPUTED_IN_PLACE),
            bug(
                "gelu-is-silu",
                "bf16",
                "One gelu kernel computes silu.",
                r"bert\.encoder\.layer\.1\.intermediate\.intermediate_act_fn",
                "",
                forward_kernel(aten.gelu, lambda _op, x, **_: aten.silu(x)),
            ),
            bug(
                "softmax-backward",
                "bf16",
                "One softmax backward kernel leaves out the row sum.",
                r"bert\.encoder\.layer\.1\.attention\.self",
                "Functional.softmax",
                backward_kernel(aten._softmax_backward_data, without_row_sum),
                backward=True,
            ),
        ],
    ),
    "t5": Architecture(
        hf.T5ForConditionalGeneration,
        {
            "vocab_size": WORDS,
            "d_model": WIDTH,
            "d_kv": 12,
            "d_ff": 96,
            "num_layers": 2,
            "num_decoder_layers": 1,
            "num_heads": HEADS,
            "dropout_rate": 0.0,
            "decoder_start_token_id": 0,
            "use_cache": False,
        },
        translation,
        [
            control("bf16"),
            control("bf16-autocast", "2-steps", steps=2, seed=1),
            bug(
                "bucket-distance",
                "bf16",
                "Relative positions are bucketed up to 16, not 128.",
                r"encoder\.block\.0\.layer\.0\.SelfAttention",
                "",
                setting(relative_attention_max_distance=16),
            ),
            bug(
                "relu-backward",
                "bf16",
                "One relu backward kernel lets every gradient through.",
                r"encoder\.block\.1\.layer\.1\.DenseReluDense\.act",
                "Functional.relu",
                backward_kernel(aten.threshold_backward, lambda _op, gradient, *_: gradient.clone()),
                backward=True,
            ),
        ],
    ),
    "vit": Architecture(
        hf.ViTForImageClassification,
        {
            "hidden_size": WIDTH,
            "num_attention_heads": HEADS,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "image_size": 16,
            "patch_size": 4,
            "num_labels": 10,
            "initializer_range": 0.08,
        },
        images,
        [
            control("bf16"),
            control("bf16", "fused-3-steps", steps=3, seed=1, variant=FUSED),
            control("fp16", "tensors", task="tensor"),
            bug(
                "activation",
                "bf16",
                "One feed-forward uses relu for gelu.",
                r"vit\.encoder\.layer\.1\.intermediate",
                "",
                setting(intermediate_act_fn=nn.ReLU()),
            ),
            bug(
                "channels-reversed",
                "fp16",
                "The patch kernel reads the colours in reverse.",
                r"vit\.embeddings\.patch_embeddings\.projection",
                "Functional.conv2d",
                forward_kernel(aten.convolution, lambda op, x, *args: op(x.flip(1), *args)),
                task="tensor",
            ),
        ],
    ),
}
