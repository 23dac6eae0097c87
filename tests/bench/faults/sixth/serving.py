"""Inference on given tokens: one pass, or prefill and decode with a cache."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers as hf
from jobs.loop import autocast
from jobs.outcomes import Outcome
from jobs.pairs import Job
from jobs.recorder import Recorder, unrecorded
from torch import Tensor, nn

from sixth import data, models
from sixth.plants import plant


@dataclass(frozen=True)
class Serving(Job):
    model: str
    chunks: tuple[int, ...] = (data.LENGTH,)  # The number of tokens in each pass.
    attention: str = "sdpa"
    adapters: bool = False

    def spoil(self, model: nn.Module, cache: Any) -> None:
        """The bugs in what the prefill leaves behind."""
        if self.bug == "cache-loses-first-tokens":
            layer = cache.layers[2]
            layer.keys, layer.values = layer.keys[:, :, 2:], layer.values[:, :, 2:]
        if self.bug == "state-holds-convolved-values":
            mixer, state = model.backbone.layers[1].mixer, cache.conv_states[1]
            convolved = mixer.conv1d._conv_forward(state, mixer.conv1d.weight, mixer.conv1d.bias)
            state.copy_(nn.functional.silu(convolved[..., : state.shape[-1]]))

    @torch.no_grad()
    def run(self, recorder: Recorder) -> Outcome:
        model = models.build(self.model, self.attention, self.precision)
        model = (models.with_adapters(model, "lora", dropout=0.1) if self.adapters else model).eval()
        plant(model, self.bug)
        cached, keyword = len(self.chunks) > 1, "cache_params" if self.model == "mamba" else "past_key_values"
        cache = hf.DynamicCache(config=model.config) if cached and self.model != "mamba" else None
        pieces, places = data.tokens(0)[:5].split(self.chunks, 1), torch.arange(data.LENGTH).split(self.chunks)
        logits: list[Tensor] = []
        with recorder.step(model), autocast(self.precision):
            for piece, place in zip(pieces, places, strict=True):
                if len(logits) == 1:
                    with unrecorded():
                        self.spoil(model, cache)
                output = model(input_ids=piece, use_cache=cached, cache_position=place, **{keyword: cache})
                cache = output.get(keyword)
                logits.append(output.logits)
        return {"logits": {"all": torch.cat(logits, 1).float()}}
