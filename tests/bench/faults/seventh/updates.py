"""The set's optimizers, and the bugs around them."""

from functools import partial
from typing import Any

import torch
from jobs.updates import BaseUpdater
from torch import nn

ADAMW = partial(torch.optim.AdamW, lr=2.5e-3, betas=(0.85, 0.97), eps=1e-5, weight_decay=0.02)
OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.12, momentum=0.7),
    "adamw": partial(ADAMW, foreach=False),
    "adamw-fused": partial(ADAMW, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, lr=5e-4, eps=1e-4),
}


class Updater(BaseUpdater):
    def __init__(self, model: nn.Module, kind: str, clip: float = 0.0, bug: str = "", scaled: bool = False) -> None:
        self.bug = bug
        named = model.named_parameters(remove_duplicate=bug != "tied-weight-stepped-twice")
        optimizer = OPTIMIZERS[kind]([parameter for _, parameter in named if parameter.requires_grad])
        super().__init__(optimizer, lambda step: 0.93**step, clip, 512.0 * scaled)
        if bug == "momentum-dampened":
            optimizer.param_groups[0]["dampening"] = 0.7

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.bug == "resume-resets-adam-count":
            for moments in self.optimizer.state.values():
                moments["step"].zero_()

    def clip_gradients(self) -> None:
        parameters = iter(self.parameters) if self.bug == "clipping-gets-spent-iterator" else self.parameters
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        nn.utils.clip_grads_with_norm_(parameters, self.clip, norm)
