"""Builds a model of the transformers library with the same weights in every run."""

from typing import Any

import torch
import transformers as hf


def seeded_model(
    kind: type[hf.PreTrainedModel], settings: dict[str, Any], seed: int, attention: str, precision: str
) -> hf.PreTrainedModel:
    torch.manual_seed(seed)
    model = kind(kind.config_class(**settings, use_cache=False, attn_implementation=attention))
    for path, tensor in model.state_dict().items():
        # Training moves gains, biases and tables away from their constant start.
        if tensor.is_floating_point() and tensor.min() == tensor.max() and "running" not in path:
            tensor.add_(0.08 * torch.randn_like(tensor))
    if precision == "bf16":
        for parameter in model.parameters():
            parameter.data = parameter.data.bfloat16()
    return model.train()
