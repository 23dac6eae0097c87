"""Inference on given tokens: one pass, or prefill and decode with a cache."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from jobs.loop import autocast
from jobs.outcomes import Outcome
from jobs.pairs import Job
from jobs.recorder import Recorder
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from fifth import data, models
from fifth.plants import plant


def top_left_attention(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **kwargs: Any) -> Any:
    if not 1 < query.shape[2] < key.shape[2]:
        return sdpa_attention_forward(module, query, key, value, *rest, **kwargs)
    mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=kwargs["scaling"], enable_gqa=True)
    return mixed.transpose(1, 2).contiguous(), None


@dataclass(frozen=True)
class Serving(Job):
    model: str
    chunks: tuple[int, ...] = (data.LENGTH,)  # The number of tokens in each pass.
    attention: str = "sdpa"
    adapters: int = 0

    @torch.no_grad()
    def run(self, recorder: Recorder) -> Outcome:
        model = models.build(self.model, self.attention, self.precision)
        cache = hf.DynamicCache(config=model.config) if len(self.chunks) > 1 else None
        model = (models.with_adapters(model, self.adapters) if self.adapters else model).eval()
        plant(model, self.bug)
        if self.bug == "chunk-mask-top-left":
            ALL_ATTENTION_FUNCTIONS["sdpa"] = top_left_attention
        pieces, logits = data.batch(self.model, 0, "full", 0, 4)["input_ids"].split(self.chunks, 1), []
        with recorder.step(model), autocast(self.precision):
            for index, piece in enumerate(pieces):
                if self.bug == "cache-rows-swapped" and index == 2:
                    cache.layers[1].reorder_cache(torch.tensor([1, 0, 2]))
                logits.append(model(input_ids=piece, past_key_values=cache, use_cache=cache is not None).logits)
        return {"logits": {"all": torch.cat(logits, 1).float()}}
