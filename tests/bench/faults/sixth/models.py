"""Tiny models of the transformers library, with the same weights in every run."""

from typing import Any

import peft
import torch
import transformers as hf
from jobs.weights import seeded_model

VOCABULARY = 152
WIDTH = 64
DEPTH = 3
END = 2
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": END}
SIZES = TOKENS | {
    "hidden_size": WIDTH,
    "intermediate_size": 104,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.07,
}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": False}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
ARCHITECTURES: dict[str, tuple[type[hf.PreTrainedModel], dict[str, Any]]] = {
    "helium": (hf.HeliumForCausalLM, GROUPED),
    "arcee": (hf.ArceeForCausalLM, GROUPED),
    "ernie": (hf.Ernie4_5ForCausalLM, GROUPED | {"tie_word_embeddings": True}),
    "seed": (hf.SeedOssForCausalLM, GROUPED | {"attention_dropout": 0.0, "residual_dropout": 0.0}),
    "hunyuan": (hf.HunYuanDenseV1ForCausalLM, GROUPED),
    "exaone": (
        hf.Exaone4ForCausalLM,
        GROUPED | {"sliding_window": 9, "layer_types": ["sliding_attention", "sliding_attention", "full_attention"]},
    ),
    "olmo": (hf.OlmoForCausalLM, SIZES | {"clip_qkv": 1.5}),
    "phi": (hf.PhiForCausalLM, SIZES | {"rope_theta": 250000.0}),
    "opt": (hf.OPTForCausalLM, SIZES | {"ffn_dim": 104, "dropout": 0.0, "init_std": 0.07}),
    "mpt": (hf.MptForCausalLM, TOKENS | {"d_model": 60, "n_heads": 6, "n_layers": 2, "max_seq_len": 32}),
    "mamba": (hf.MambaForCausalLM, TOKENS | {"hidden_size": 40, "state_size": 8, "num_hidden_layers": 2}),
    "deepseek": (
        hf.DeepseekV3ForCausalLM,
        SIZES
        | {"num_hidden_layers": 2, "num_key_value_heads": 4, "first_k_dense_replace": 1, "moe_intermediate_size": 24}
        | {"n_routed_experts": 6, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.5}
        | {"kv_lora_rank": 20, "q_lora_rank": 28, "qk_rope_head_dim": 8, "qk_nope_head_dim": 12, "v_head_dim": 14},
    ),
    "electra": (hf.ElectraForMaskedLM, SIZES | NO_DROPOUT | {"embedding_size": 40}),
    "bart": (
        hf.BartForConditionalGeneration,
        TOKENS
        | {"d_model": 56, "dropout": 0.0, "init_std": 0.07, "max_position_embeddings": 32}
        | {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 2), ("ffn_dim", 88))}
        | {"encoder_attention_heads": 4, "decoder_attention_heads": 4},
    ),
    "swin": (
        hf.SwinForImageClassification,
        {"image_size": 24, "patch_size": 3, "embed_dim": 24, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4}
        | {"drop_path_rate": 0.0, "mlp_ratio": 2.0, "initializer_range": 0.1, "num_labels": 7},
    ),
    "regnet": (
        hf.RegNetForImageClassification,
        {"embedding_size": 16, "hidden_sizes": [24, 40], "depths": [1, 1], "groups_width": 8, "num_labels": 7},
    ),
}
IMAGE_MODELS = {"swin", "regnet"}
DENOISERS = {"electra", "bart"}
# These return their own batch's mean, and take no count of the step's labels.
SELF_AVERAGING = IMAGE_MODELS | DENOISERS | {"mpt", "mamba"}


def build(name: str, attention: str, precision: str) -> hf.PreTrainedModel:
    return seeded_model(*ARCHITECTURES[name], 61, attention, precision)


def with_adapters(model: hf.PreTrainedModel, kind: str, dropout: float = 0.0) -> peft.PeftModel:
    """`kind` is lora, dora or ia3."""
    torch.manual_seed(62)
    targets = ["k_proj", "o_proj", "up_proj"]
    if kind == "ia3":
        config = peft.IA3Config(target_modules=["k_proj", "v_proj", "down_proj"], feedforward_modules=["down_proj"])
    else:
        config = peft.LoraConfig(
            r=6, lora_alpha=12, target_modules=targets, use_dora=kind == "dora", lora_dropout=dropout
        )
    adapted = peft.get_peft_model(model, config)
    for path, parameter in adapted.named_parameters():
        if "lora_B" in path or "ia3_l" in path:
            parameter.data.add_(0.05 * torch.randn_like(parameter))
    return adapted
