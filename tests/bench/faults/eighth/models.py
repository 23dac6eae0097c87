"""Tiny models of the transformers library, and their data."""

from typing import Any

import peft
import torch
import transformers as hf
from jobs.batches import IGNORED, Batch, collate
from jobs.weights import seeded_model

VOCABULARY, CLASSES, SAMPLES, LENGTH, PIXELS = 152, 7, 12, 16, 24
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.05}
ENCODER = TOKENS | SIZES | {"intermediate_size": 88, "max_position_embeddings": 128}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 16}
WINDOWED = DECODER | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
IMAGES = {"image_size": PIXELS, "num_labels": CLASSES}
ARCHITECTURES: dict[str, tuple[type[hf.PreTrainedModel], dict[str, Any]]] = {
    "llama": (hf.LlamaForCausalLM, DECODER | {"num_hidden_layers": 3}),
    "qwen3": (hf.Qwen3ForCausalLM, DECODER | {"rope_scaling": YARN, "tie_word_embeddings": True}),
    "gemma": (hf.GemmaForCausalLM, DECODER | {"attention_dropout": 0.1}),
    "gemma3": (
        hf.Gemma3ForCausalLM,
        WINDOWED | {"query_pre_attn_scalar": 21, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "glm4": (hf.Glm4ForCausalLM, DECODER),
    "glm4moe": (
        hf.Glm4MoeForCausalLM,
        DECODER
        | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "routed_scaling_factor": 2.5},
    ),
    "gptoss": (
        hf.GptOssForCausalLM,
        WINDOWED | {"intermediate_size": 64, "num_local_experts": 3, "num_experts_per_tok": 2, "rope_scaling": YARN},
    ),
    "bloom": (hf.BloomForCausalLM, TOKENS | SIZES),
    "falcon": (hf.FalconForCausalLM, TOKENS | SIZES),
    "xlmr": (hf.XLMRobertaForMaskedLM, ENCODER | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}),
    "mt5": (
        hf.MT5ForConditionalGeneration,
        TOKENS | {"d_model": 48, "d_kv": 12, "d_ff": 72, "num_layers": 1, "num_heads": 4, "dropout_rate": 0.0},
    ),
    "clip": (
        hf.CLIPForImageClassification,
        {"num_labels": CLASSES, "vision_config": SIZES | IMAGES | {"intermediate_size": 88, "patch_size": 6}},
    ),
    "convnext2": (
        hf.ConvNextV2ForImageClassification,
        IMAGES | {"num_stages": 2, "hidden_sizes": [16, 28], "depths": [1, 1], "initializer_range": 0.08},
    ),
}
# The others return their own batch's mean, and take no count of the step's labels.
COUNTING = {"llama", "qwen3", "gemma", "glm4", "glm4moe", "gptoss", "gemma3"}


def build(name: str, attention: str, precision: str) -> hf.PreTrainedModel:
    return seeded_model(*ARCHITECTURES[name], 808, attention, precision)


def with_adapters(model: hf.PreTrainedModel) -> peft.PeftModel:
    """Rank-stabilised LoRA, as after some training."""
    torch.manual_seed(809)
    targets = ["k_proj", "o_proj", "up_proj"]
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=4, use_rslora=True, target_modules=targets))
    for layer in adapted.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.lora_B["default"].weight.data.normal_(std=0.03)
    return adapted


def tokens(step: int) -> torch.Tensor:
    """The step's samples at full length, drawn by Zipf's law."""
    frequencies = 1 / torch.arange(2.0, VOCABULARY - 2).expand(SAMPLES, -1)
    return 4 + frequencies.multinomial(LENGTH + 1, True, generator=torch.Generator().manual_seed(8100 + step))


def documents(step: int) -> list[torch.Tensor]:
    """Later samples are shorter, as in a batch that is sorted by length."""
    return [row[: LENGTH - index * 5 // 6] for index, row in enumerate(tokens(step))]


def batch(model: str, step: int, layout: str, chosen: list[int], dtype: torch.dtype) -> Batch:
    if model in ("clip", "convnext2"):
        labels = tokens(step)[:, 0] % CLASSES
        noise = torch.randn(SAMPLES, 3, PIXELS, PIXELS, generator=torch.Generator().manual_seed(8200 + step))
        colours = torch.cos(labels[:, None] + torch.arange(3.0))[..., None, None]
        return {"pixel_values": (noise + colours)[chosen].to(dtype), "labels": labels[chosen]}
    rows = tokens(step)[:, :LENGTH] if layout == "full" else documents(step)
    made = collate([rows[index] for index in chosen], layout)
    if model == "mt5":
        made["labels"] = made["labels"][:, 1:9].contiguous()
    if model == "xlmr":
        masked = (torch.arange(made["labels"].shape[1]) % 3 == 1) & (made["labels"] != IGNORED)
        made["input_ids"][masked], made["labels"][~masked] = 3, IGNORED
    return made
