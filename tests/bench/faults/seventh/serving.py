"""Inference on given tokens: one pass, or prefill and decode with a cache."""

from dataclasses import dataclass

import torch
from jobs.loop import autocast
from jobs.outcomes import Outcome
from jobs.pairs import Job
from jobs.recorder import Recorder

from seventh import data, models


@dataclass(frozen=True)
class Serving(Job):
    model: str
    chunks: tuple[int, ...] = (data.LENGTH,)  # The number of tokens in each pass.
    adapters: bool = False

    @torch.no_grad()
    def run(self, recorder: Recorder) -> Outcome:
        model = models.build(self.model, "sdpa", self.precision)
        model = (models.with_adapters(model) if self.adapters else model).eval()
        cache, logits = None, []
        if self.bug == "cache-keeps-last-request":
            cache = model(input_ids=data.tokens(1)[:3, :4], use_cache=True).past_key_values
        pieces = data.tokens(0)[:3].split(self.chunks, 1)
        with recorder.step(model), autocast(self.precision):
            for piece in pieces:
                output = model(input_ids=piece, past_key_values=cache, use_cache=len(pieces) > 1)
                cache = output.past_key_values
                logits.append(output.logits)
                if self.bug == "adapters-off-in-decode":
                    model.disable_adapter_layers()
        return {"logits": {"all": torch.cat(logits, 1).float()}}
