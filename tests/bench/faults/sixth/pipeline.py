"""torch.distributed.pipelining with stages of any depth, against the same model in one piece."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from jobs.outcomes import Outcome, snapshot, updates
from jobs.pairs import Job
from jobs.recorder import Recorder
from jobs.stages import Stage
from torch import Tensor, nn
from torch.distributed import pipelining

from sixth import data, models
from sixth.updates import Updater


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


@dataclass(frozen=True)
class Pipeline(Job):
    model: str
    stages: tuple[tuple[int, ...], ...] = (tuple(range(models.DEPTH)),)  # Each rank's layers.
    schedule: str = "Schedule1F1B"
    micro_batches: int = 1
    steps: int = 1
    clip: float = 0.0  # With clipping, the update is inside the dump.

    @property
    def world(self) -> int:
        return len(self.stages) if len(self.stages) > 1 else 0

    def build(self, rank: int) -> nn.Module:
        model = models.build(self.model, "sdpa", self.precision)
        part = Stage(model, self.stages[rank], rank == 0, rank == len(self.stages) - 1)
        if self.bug == "stage-sends-bf16" and rank == 0:
            exact = part.forward
            part.forward = lambda x: exact(x).to(torch.bfloat16).to(torch.float32)
        return part

    def run(self, recorder: Recorder) -> Outcome:
        rank = dist.get_rank() if self.world else 0
        part, losses = self.build(rank), {}
        updater, before = Updater(part, "sgd", self.clip, self.bug, staged=bool(self.world)), snapshot(part)
        if self.world:
            stage = pipelining.PipelineStage(part, rank, self.world, torch.device("cpu"))
            schedule = getattr(pipelining, self.schedule)(stage, self.micro_batches, mean_loss)
        for step in range(self.steps):
            rows, found = data.tokens(step), []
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
