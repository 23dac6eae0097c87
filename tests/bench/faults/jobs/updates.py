"""What happens between the backward pass and the next step: unscaling, clipping, the optimizer and its schedule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class BaseUpdater:
    """`rate` gives the learning rate's factor in each step. A `clip` or `loss_scale` of 0 means none."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, rate: Callable[[int], float], clip: float, loss_scale: float
    ) -> None:
        self.optimizer, self.clip = optimizer, clip
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=loss_scale, enabled=bool(loss_scale))

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "schedule": self.schedule.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.schedule.load_state_dict(state["schedule"])

    def unscale(self) -> None:
        self.scaler.unscale_(self.optimizer)

    def clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters, self.clip)

    def step(self) -> None:
        if self.clip:
            self.unscale()
            self.clip_gradients()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()
