"""Tiny models of the transformers library, with the same weights in every run."""

from typing import Any

import peft
import torch
import transformers as hf

VOCABULARY = 112
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = SIZES | {"num_key_value_heads": 2}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
ARCHITECTURES: dict[str, tuple[type[hf.PreTrainedModel], dict[str, Any]]] = {
    "granite": (hf.GraniteForCausalLM, GROUPED | {"residual_multiplier": 0.8, "attention_multiplier": 0.25}),
    "starcoder2": (hf.Starcoder2ForCausalLM, GROUPED | {"tie_word_embeddings": False}),
    "phi3": (hf.Phi3ForCausalLM, GROUPED),
    "smollm3": (hf.SmolLM3ForCausalLM, GROUPED | {"no_rope_layer_interval": 2}),
    "cohere": (hf.CohereForCausalLM, GROUPED | {"use_qk_norm": True, "logit_scale": 0.5}),
    "stablelm": (hf.StableLmForCausalLM, GROUPED | {"partial_rotary_factor": 0.5}),
    "neox": (hf.GPTNeoXForCausalLM, SIZES | {"rotary_pct": 0.5}),
    "gemma2": (
        hf.Gemma2ForCausalLM,
        GROUPED | {"head_dim": 12, "query_pre_attn_scalar": 3, "attn_logit_softcapping": 3.0, "sliding_window": 12},
    ),
    "olmoe": (hf.OlmoeForCausalLM, GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}),
    "gpt2": (hf.GPT2LMHeadModel, SIZES | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}),
    "bert": (hf.BertForMaskedLM, SIZES | NO_DROPOUT),
    "t5": (
        hf.T5ForConditionalGeneration,
        {"vocab_size": VOCABULARY, "d_model": 48, "d_kv": 12, "d_ff": 80, "num_layers": 2, "num_heads": 4}
        | {"dropout_rate": 0.0, "decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"}
        | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 16},
    ),
    "vit": (hf.ViTForImageClassification, SIZES | {"image_size": 16, "patch_size": 4, "num_labels": 10}),
    "resnet": (
        hf.ResNetForImageClassification,
        {"embedding_size": 16, "hidden_sizes": [32, 48], "depths": [1, 1], "layer_type": "basic", "num_labels": 10},
    ),
}
IMAGE_MODELS = {"vit", "resnet"}
UNSHIFTED_MODELS = {"bert", "t5"}


def build(name: str, attention: str, precision: str) -> hf.PreTrainedModel:
    kind, settings = ARCHITECTURES[name]
    torch.manual_seed(5)
    model = kind(kind.config_class(**settings, use_cache=False, attn_implementation=attention))
    with torch.no_grad():
        for path, parameter in model.named_parameters():
            # A trained model's biases and gains are not all 0 and 1.
            if parameter.ndim == 1 or "norm" in path:
                parameter.add_(0.1 * torch.randn_like(parameter))
            if precision == "bf16":
                # As from_pretrained does, this leaves the rotary frequencies in fp32.
                parameter.data = parameter.data.bfloat16()
    return model.train()


def with_adapters(model: hf.PreTrainedModel, count: int) -> peft.PeftModel:
    """The first adapter is active. The output layer is trained too."""
    torch.manual_seed(6)
    settings = {"r": 4, "lora_alpha": 4, "target_modules": ["q_proj", "v_proj", "down_proj"]}
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for index in range(1, count):
        adapted.add_adapter(f"extra{index}", peft.LoraConfig(**settings))
    for path, parameter in adapted.named_parameters():
        if "lora_B" in path:
            parameter.data.normal_(std=0.1)
    model.lm_head.weight.requires_grad_()
    return adapted
