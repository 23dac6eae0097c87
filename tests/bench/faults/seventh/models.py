"""Tiny models of the transformers library."""

from typing import Any

import peft
import torch
import transformers as hf
from jobs.weights import seeded_model

VOCABULARY = 184
CLASSES = 5
MELS = 10
FRAMES = 28
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = TOKENS | {
    "hidden_size": 72,
    "intermediate_size": 132,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "max_position_embeddings": 96,
    "initializer_range": 0.06,
}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 12}
WINDOWED = GROUPED | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TWO_STACKS = (
    TOKENS
    | {"d_model": 48, "dropout": 0.0, "init_std": 0.06, "decoder_start_token_id": 1}
    | {
        f"{side}_{key}": size
        for side in ("encoder", "decoder")
        for key, size in (("layers", 2), ("ffn_dim", 76), ("attention_heads", 3))
    }
)
ARCHITECTURES: dict[str, tuple[type[hf.PreTrainedModel], dict[str, Any]]] = {
    "ministral": (hf.MinistralForCausalLM, WINDOWED),
    "cohere2": (hf.Cohere2ForCausalLM, WINDOWED | {"logit_scale": 0.75}),
    "vaultgemma": (hf.VaultGemmaForCausalLM, WINDOWED | {"query_pre_attn_scalar": 12, "attn_logit_softcapping": None}),
    "olmo3": (hf.Olmo3ForCausalLM, WINDOWED | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "nemotron": (hf.NemotronForCausalLM, GROUPED | {"num_hidden_layers": 3}),
    "diffllama": (hf.DiffLlamaForCausalLM, GROUPED | {"num_hidden_layers": 3}),
    "lfm2": (
        hf.Lfm2ForCausalLM,
        GROUPED | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    ),
    "mixtral": (hf.MixtralForCausalLM, GROUPED | {"num_local_experts": 5, "intermediate_size": 36}),
    "persimmon": (hf.PersimmonForCausalLM, SIZES),
    "biogpt": (hf.BioGptForCausalLM, SIZES | NO_DROPOUT),
    "bigcode": (
        hf.GPTBigCodeForCausalLM,
        TOKENS
        | {"n_embd": 60, "n_layer": 2, "n_head": 5, "n_positions": 32, "initializer_range": 0.06}
        | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    ),
    "distilbert": (
        hf.DistilBertForMaskedLM,
        TOKENS
        | {"dim": 60, "hidden_dim": 92, "n_layers": 3, "n_heads": 5, "max_position_embeddings": 32}
        | {"dropout": 0.0, "attention_dropout": 0.0, "initializer_range": 0.06},
    ),
    "marian": (hf.MarianMTModel, TWO_STACKS | {"max_position_embeddings": 32, "scale_embedding": True}),
    "whisper": (
        hf.WhisperForConditionalGeneration,
        TWO_STACKS | {"num_mel_bins": MELS, "max_source_positions": FRAMES // 2, "max_target_positions": 32},
    ),
    "dinov2": (
        hf.Dinov2ForImageClassification,
        {"image_size": 20, "patch_size": 5, "hidden_size": 54, "num_hidden_layers": 2, "num_attention_heads": 3}
        | {"mlp_ratio": 2, "layerscale_value": 0.6, "initializer_range": 0.08, "num_labels": CLASSES},
    ),
    "poolformer": (
        hf.PoolFormerForImageClassification,
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [20, 36], "patch_sizes": [5, 3], "strides": [3, 2]}
        | {"padding": [2, 1], "layer_scale_init_value": 0.7, "initializer_range": 0.1, "num_labels": CLASSES},
    ),
}
IMAGE_MODELS = {"dinov2", "poolformer"}
# These return their own batch's mean, and take no count of the step's labels.
SELF_AVERAGING = IMAGE_MODELS | {"distilbert", "marian", "whisper"}


def build(name: str, attention: str, precision: str) -> hf.PreTrainedModel:
    return seeded_model(*ARCHITECTURES[name], 707, attention, precision)


def with_adapters(model: hf.PreTrainedModel) -> peft.PeftModel:
    torch.manual_seed(708)
    config = peft.LoraConfig(r=5, lora_alpha=15, target_modules=["q_proj", "v_proj", "down_proj"])
    adapted = peft.get_peft_model(model, config)
    for path, parameter in adapted.named_parameters():
        if "lora_B" in path:
            torch.nn.init.normal_(parameter, std=0.04)
    return adapted
