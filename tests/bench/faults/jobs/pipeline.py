"""torch.distributed.pipelining with stages of any depth, against the same model in one piece."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed import pipelining

from jobs.outcomes import Outcome, snapshot, updates
from jobs.pairs import Job
from jobs.recorder import Recorder
from jobs.updates import BaseUpdater


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


@dataclass(frozen=True)
class PipelineJob(Job):
    """A set supplies the stages, the optimizer and the data."""

    model: str
    stages: tuple[tuple[int, ...], ...]  # Each rank's layers.
    schedule: str = "Schedule1F1B"
    micro_batches: int = 1
    steps: int = 1
    clip: float = 0.0  # With clipping, the update is inside the dump.

    @property
    def world(self) -> int:
        return len(self.stages) if len(self.stages) > 1 else 0

    def build(self, rank: int) -> nn.Module:
        raise NotImplementedError

    def updater(self, part: nn.Module) -> BaseUpdater:
        raise NotImplementedError

    def tokens(self, step: int) -> Tensor:
        raise NotImplementedError

    def run(self, recorder: Recorder) -> Outcome:
        rank = dist.get_rank() if self.world else 0
        part, losses = self.build(rank), {}
        updater, before = self.updater(part), snapshot(part)
        if self.world:
            stage = pipelining.PipelineStage(part, rank, self.world, torch.device("cpu"))
            schedule = getattr(pipelining, self.schedule)(stage, self.micro_batches, mean_loss)
        for step in range(self.steps):
            rows, found = self.tokens(step), []
            tokens, labels = rows[:, :-1].clone(), rows[:, 1:].clone()
            part.zero_grad()
            with recorder.step(part):
                if not self.world:
                    found.append(mean_loss(part(tokens), labels))
                    found[0].backward()
                elif part.lm_head:
                    schedule.step(target=labels, losses=found)
                else:
                    schedule.step(*([] if rank else [tokens]))
                if self.clip:
                    updater.step()
            if not self.clip:
                updater.step()
            if found:
                losses[str(step)] = torch.stack(found).detach().mean()
        after = snapshot(part)
        outcome = {"loss": losses, "gradients": after["gradients"]}
        return outcome | ({"updates": updates(before, after)} if self.steps > 1 else {})
