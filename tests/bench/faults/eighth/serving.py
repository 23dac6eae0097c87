"""`generate` on prompts that are padded on the left. The continuation is given, so rounding cannot change it."""

from dataclasses import dataclass
from typing import Any

import torch
from jobs.batches import collate
from jobs.outcomes import Outcome
from jobs.pairs import Job
from jobs.recorder import Recorder, unrecorded
from torch import Tensor, nn

from eighth import models, plants

PROMPTS, NEW_TOKENS = 3, 3


def dictate(so_far: Tensor, scores: Tensor) -> Tensor:
    with unrecorded():
        return scores.scatter(1, models.tokens(so_far.shape[1])[:PROMPTS, :1], 30.0)


@dataclass(frozen=True)
class Generated(Job):
    model: str
    cache: str = "dynamic"  # Or static, or empty for none.
    attention: str = "sdpa"
    adapters: str = ""  # Or apart, merged.

    def spoil_decoding(self, _: nn.Module, args: tuple, inputs: dict[str, Any]) -> None:
        if inputs["input_ids"].shape[1] == 1:
            with unrecorded():
                if self.bug == "decode-at-position-zero":
                    inputs["position_ids"] = torch.zeros_like(inputs["position_ids"])
                if self.bug == "decode-positions-count-padding":
                    inputs["position_ids"] = inputs["cache_position"].expand(PROMPTS, 1)

    def run(self, recorder: Recorder) -> Outcome:
        model = models.build(self.model, self.attention, self.precision)
        if self.adapters:
            model = models.with_adapters(model)
            plants.apply(model, self.bug)
            model = model.merge_and_unload() if self.adapters == "merged" else model
        if self.bug.startswith("decode"):
            model.register_forward_pre_hook(self.spoil_decoding, with_kwargs=True)
        prompts = collate(models.documents(0)[3::4], "left")
        with recorder.step(model.eval()):
            output = model.generate(
                input_ids=prompts["input_ids"],
                attention_mask=prompts["attention_mask"],
                max_new_tokens=NEW_TOKENS,
                use_cache=bool(self.cache),
                logits_processor=[dictate],
                output_logits=True,
                return_dict_in_generate=True,
                **({"cache_implementation": "static"} if self.cache == "static" else {}),
            )
        return {"logits": {"all": torch.stack(output.logits).float()}}
