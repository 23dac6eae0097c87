"""What happens between the backward pass and the next step: unscaling, clipping, the optimizer and its schedule."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn

WARM_UP_STEPS = 4


class Updater:
    """`kind` is sgd, adamw, adamw-foreach or adamw-fused."""

    def __init__(self, model: nn.Module, kind: str, clip: float, scaled: bool, bug: str) -> None:
        self.clip, self.bug = clip, bug
        left_out = bug == "optimizer-misses-a-block"
        self.parameters = [
            parameter
            for name, parameter in model.named_parameters()
            if parameter.requires_grad and not (left_out and "layers.1." in name and ".mlp." in name)
        ]
        if kind == "sgd":
            self.optimizer = torch.optim.SGD(self.parameters, lr=0.3, momentum=0.9)
        else:
            adam = torch.optim.Adam if bug == "decay-coupled" else torch.optim.AdamW
            form = {"foreach": kind == "adamw-foreach", "fused": kind == "adamw-fused"}
            self.optimizer = adam(self.parameters, lr=8e-3, eps=1e-6, weight_decay=0.1, **form)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda n: min(1, (n + 1) / WARM_UP_STEPS))
        self.scaler = torch.amp.GradScaler("cpu", init_scale=512.0, enabled=scaled)

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "schedule": self.schedule.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        first_rate = self.optimizer.param_groups[0]["lr"]
        self.optimizer.load_state_dict(state["optimizer"])
        if self.bug == "resume-restarts-warm-up":
            self.optimizer.param_groups[0]["lr"] = first_rate
        else:
            self.schedule.load_state_dict(state["schedule"])

    def clip_gradients(self) -> None:
        if self.bug != "fsdp-clips-by-local-norm":
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
            return
        shards = [parameter.grad.to_local() for parameter in self.parameters]
        factor = torch.clamp(self.clip / (nn.utils.get_total_norm(shards) + 1e-6), max=1.0)
        for shard in shards:
            shard.mul_(factor)

    def step(self) -> None:
        if self.clip:
            if self.bug != "clip-before-unscale":
                self.scaler.unscale_(self.optimizer)
            self.clip_gradients()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()


def mean_over_ranks(value: torch.Tensor) -> torch.Tensor:
    if not dist.is_initialized():
        return value
    dist.all_reduce(value)
    return value / dist.get_world_size()
