"""The pipeline with the set's models, data and bugs."""

from dataclasses import dataclass

from jobs.pipeline import PipelineJob
from jobs.stages import Stage
from torch import Tensor, nn
from transformers.models.diffllama.modeling_diffllama import lambda_init_fn

from seventh import data, models
from seventh.updates import Updater


@dataclass(frozen=True)
class Pipeline(PipelineJob):
    stages: tuple[tuple[int, ...], ...] = ((0, 1, 2),)

    def build(self, rank: int) -> nn.Module:
        model = models.build(self.model, "sdpa", self.precision)
        part = Stage(model, self.stages[rank], rank == 0, rank == len(self.stages) - 1)
        if self.bug == "depth-counted-within-stage":
            for depth, layer in enumerate(part.layers.values()):
                layer.self_attn.lambda_init = lambda_init_fn(depth)
        if self.bug == "first-stage-keeps-final-norm" and rank == 0:
            part.norm, layers = model.model.norm, part.forward
            part.forward = lambda x: part.norm(layers(x))
        return part

    def updater(self, part: nn.Module) -> Updater:
        return Updater(part, "sgd")

    def tokens(self, step: int) -> Tensor:
        return data.tokens(step)
