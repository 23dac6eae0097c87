"""The set's optimizers, and the bugs around them."""

from typing import Any

import torch
from jobs.updates import BaseUpdater
from torch import nn

WARM_UP_STEPS = 4


class Updater(BaseUpdater):
    """`kind` is sgd, adamw, adamw-foreach or adamw-fused."""

    def __init__(self, model: nn.Module, kind: str, clip: float, scaled: bool, bug: str) -> None:
        self.bug = bug
        left_out = bug == "optimizer-misses-a-block"
        parameters = [
            parameter
            for name, parameter in model.named_parameters()
            if parameter.requires_grad and not (left_out and "layers.1." in name and ".mlp." in name)
        ]
        if kind == "sgd":
            optimizer = torch.optim.SGD(parameters, lr=0.3, momentum=0.9)
        else:
            adam = torch.optim.Adam if bug == "decay-coupled" else torch.optim.AdamW
            form = {"foreach": kind == "adamw-foreach", "fused": kind == "adamw-fused"}
            optimizer = adam(parameters, lr=8e-3, eps=1e-6, weight_decay=0.1, **form)
        super().__init__(optimizer, lambda n: min(1, (n + 1) / WARM_UP_STEPS), clip, 512.0 * scaled)

    def restore(self, state: dict[str, Any]) -> None:
        first_rate = self.optimizer.param_groups[0]["lr"]
        if self.bug == "resume-restarts-warm-up":
            self.optimizer.load_state_dict(state["optimizer"])
            self.optimizer.param_groups[0]["lr"] = first_rate
        else:
            super().restore(state)

    def clip_gradients(self) -> None:
        if self.bug != "fsdp-clips-by-local-norm":
            super().clip_gradients()
            return
        shards = [parameter.grad.to_local() for parameter in self.parameters]
        factor = torch.clamp(self.clip / (nn.utils.get_total_norm(shards) + 1e-6), max=1.0)
        for shard in shards:
            shard.mul_(factor)

    def unscale(self) -> None:
        if self.bug != "clip-before-unscale":
            super().unscale()
