"""The pipeline with the set's models, data and bugs."""

from dataclasses import dataclass

import torch
from jobs.pipeline import PipelineJob
from jobs.stages import Stage
from torch import Tensor, nn

from sixth import data, models
from sixth.updates import Updater


@dataclass(frozen=True)
class Pipeline(PipelineJob):
    stages: tuple[tuple[int, ...], ...] = (tuple(range(models.DEPTH)),)

    def build(self, rank: int) -> nn.Module:
        model = models.build(self.model, "sdpa", self.precision)
        part = Stage(model, self.stages[rank], rank == 0, rank == len(self.stages) - 1)
        if self.bug == "stage-sends-bf16" and rank == 0:
            exact = part.forward
            part.forward = lambda x: exact(x).to(torch.bfloat16).to(torch.float32)
        return part

    def updater(self, part: nn.Module) -> Updater:
        return Updater(part, "sgd", self.clip, self.bug, staged=bool(self.world))

    def tokens(self, step: int) -> Tensor:
        return data.tokens(step)
