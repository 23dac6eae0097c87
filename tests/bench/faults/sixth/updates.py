"""The set's optimizers, and the bugs around them."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from jobs.updates import BaseUpdater
from torch import nn

ADAMW = partial(torch.optim.AdamW, lr=4e-3, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.05)
OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.08, momentum=0.8, nesterov=True),
    "adamw": partial(ADAMW, foreach=False),
    "adamw-foreach": partial(ADAMW, foreach=True),
    "adamw-fused": partial(ADAMW, fused=True),
}


class Updater(BaseUpdater):
    """With `staged`, each rank holds a part of the model, and the gradients' norm spans them all."""

    def __init__(
        self, model: nn.Module, kind: str, clip: float, bug: str, scaled: bool = False, staged: bool = False
    ) -> None:
        self.bug, self.staged = bug, staged
        optimizer = OPTIMIZERS[kind]([parameter for parameter in model.parameters() if parameter.requires_grad])
        super().__init__(optimizer, lambda step: max(0.1, 1 - step / 8), clip, 2048.0 * scaled)
        if bug == "adam-epsilon-too-large":
            optimizer.param_groups[0]["eps"] = 1e-3
        if bug == "priming-step-counted":
            self.prime()

    def prime(self) -> None:
        """Allocates the optimizer's state by a step that moves no weight."""
        group = self.optimizer.param_groups[0]
        rate, group["lr"] = group["lr"], 0.0
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        self.optimizer.step()
        self.optimizer.zero_grad()
        group["lr"] = rate

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.bug == "resume-mixes-up-moments":
            moments = self.optimizer.state
            first, second = [parameter for parameter in self.parameters if parameter.shape == (104, 64)][:2]
            moments[first], moments[second] = moments[second], moments[first]

    def clip_gradients(self) -> None:
        if self.bug == "replicas-counted-in-norm" or (self.staged and self.bug != "stages-clip-alone"):
            square = nn.utils.get_total_norm([parameter.grad for parameter in self.parameters]) ** 2
            dist.all_reduce(square)
            nn.utils.clip_grads_with_norm_(self.parameters, self.clip, square.sqrt())
        else:
            super().clip_gradients()

    def step(self) -> None:
        super().step()
        if self.bug == "schedule-steps-for-each-rank":
            for _ in range(dist.get_world_size() - 1):
                self.schedule.step()
