"""The training loop with the set's models, data and bugs."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from jobs.batches import label_count
from jobs.loop import LoopJob
from torch import Tensor, nn

from sixth import data, models, plants
from sixth.fusions import FUSIONS
from sixth.updates import Updater


@dataclass(frozen=True)
class Loop(LoopJob):
    adapter_kind: str = "lora"
    strided: bool = False  # The ranks take every n-th sample, as DistributedSampler has them do.

    def build(self) -> tuple[nn.Module, Updater]:
        model = models.build(self.model, self.attention, self.precision)
        for name in self.fusions:
            FUSIONS[name](model)
        self.add_checkpointing(model)
        if self.adapters:
            model = models.with_adapters(model, self.adapter_kind)
        plants.plant(model, self.bug)
        model = self.distribute(model)
        if self.bug == "head-redrawn-on-one-rank":
            plants.redraw_on_one_rank(model)
        if self.bug == "optimizer-holds-gathered-weights":
            with torch.no_grad():
                model(data.tokens(0))
        return model, Updater(model, self.optimizer, self.clip, self.bug, self.precision == "fp16-autocast")

    def load_weights(self, model: nn.Module, weights: dict[str, Tensor]) -> None:
        if self.bug == "resume-skips-a-tensor":
            weights = {name: value for name, value in weights.items() if "layers.2.self_attn.o_proj" not in name}
        model.load_state_dict(weights, strict=False)

    def load(self, step: int) -> list[dict]:
        rank, samples = (dist.get_rank() if self.world else 0) // self.tp, torch.arange(data.SAMPLES)
        mine = samples[rank :: self.dp] if self.strided else samples.chunk(self.dp)[rank]
        if self.bug == "sampler-repeats-samples" and rank == self.dp - 1:
            mine[-2:] = torch.tensor([0, 1])
        tokens = label_count(data.batch(self.model, step, self.layout, samples.tolist())) / self.dp
        batches = [data.batch(self.model, step, self.layout, part.tolist()) for part in mine.chunk(self.micro_batches)]
        for batch in batches:
            if self.bug == "packed-borders-late":
                late = batch["position_ids"].roll(1, 1)
                late[0, : int((late[0, 2:] == 0).nonzero()[0]) + 2] += 1
                late[0, 0] = 0
                batch["position_ids"] = late
            if self.bug == "colour-channels-reversed":
                batch["pixel_values"] = batch["pixel_values"].flip(1)
            if self.model in models.IMAGE_MODELS and self.precision == "bf16":
                batch["pixel_values"] = batch["pixel_values"].bfloat16()
        if self.model in models.SELF_AVERAGING:
            return [batch | {"share": label_count(batch) / tokens} for batch in batches]
        return [batch | {"num_items_in_batch": tokens} for batch in batches]

    def between_micro_batches(self, updater: Updater) -> None:
        if self.bug == "clips-each-micro-batch":
            updater.clip_gradients()
