"""torch.distributed.pipelining over a model of the transformers library, against the same model in one piece."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from jobs.outcomes import Outcome, snapshot, updates
from jobs.pairs import Job
from jobs.recorder import Recorder
from jobs.stages import Stage
from torch import Tensor
from torch.distributed import pipelining

from fifth import data, models
from fifth.plants import plant
from fifth.updates import Updater

SCHEDULES = {"gpipe": pipelining.ScheduleGPipe, "1f1b": pipelining.Schedule1F1B}


@dataclass(frozen=True)
class Pipeline(Job):
    model: str
    stages: int = 1
    schedule: str = "1f1b"
    micro_batches: int = 1
    rounds: int = 1  # Gradient accumulation over several runs of the schedule.
    steps: int = 1
    infers_shapes: bool = False

    @property
    def world(self) -> int:
        return self.stages if self.stages > 1 else 0

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        reduction = "sum" if self.bug == "pipeline-loss-not-normalised" else "mean"
        loss = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction=reduction)
        return loss / self.rounds if self.rounds > 1 else loss

    def make_schedule(self, part: Stage, example: Tensor) -> pipelining.schedules.PipelineScheduleSingle:
        """With examples of its input and output, a stage needs no pass to infer their shapes."""
        rank, dtype = dist.get_rank(), next(part.parameters()).dtype
        hidden, logits = (
            torch.zeros(*example.shape, width, dtype=dtype, requires_grad=True)
            for width in (models.SIZES["hidden_size"], models.VOCABULARY)
        )
        ends = {"input_args": hidden if rank else example, "output_args": logits if part.lm_head else hidden}
        stage = pipelining.PipelineStage(
            part, rank, self.stages, torch.device("cpu"), **({} if self.infers_shapes else ends)
        )
        return SCHEDULES[self.schedule](stage, self.micro_batches, self.loss)

    def load(self, step: int) -> list[tuple[Tensor, Tensor]]:
        tokens = data.batch(self.model, step, "full")["input_ids"]
        labels = tokens[:, 1:]
        if self.bug == "pipeline-labels-out-of-order":
            labels = labels.roll(data.SAMPLES // self.micro_batches, 0)
        return list(zip(tokens[:, :-1].clone().chunk(self.rounds), labels.clone().chunk(self.rounds), strict=True))

    def run(self, recorder: Recorder) -> Outcome:
        model = models.build(self.model, "sdpa", self.precision)
        plant(model, self.bug)
        rank, depth = dist.get_rank() if self.world else 0, len(model.model.layers)
        mine = [n for n in range(depth) if n * self.stages // depth == rank]
        part = Stage(model, mine, rank == 0, rank == self.stages - 1)
        updater, before, losses = Updater(part, "sgd", 0, False, ""), snapshot(part), {}
        schedule = self.world and self.make_schedule(part, self.load(0)[0][0].chunk(self.micro_batches)[0])
        for step in range(self.steps):
            rounds, parts = self.load(step), []
            part.zero_grad()
            with recorder.step(part):
                for index, (tokens, labels) in enumerate(rounds):
                    if not schedule:
                        parts.append(self.loss(part(tokens), labels))
                        parts[-1].backward()
                        continue
                    schedule.scale_grads = index == self.rounds - 1 or self.bug == "pipeline-rescales-each-round"
                    if part.lm_head:
                        schedule.step(target=labels, losses=(found := []))
                        parts += found
                    else:
                        schedule.step(tokens)
            updater.step()
            if parts:
                losses[str(step)] = sum(parts).detach() / self.micro_batches
        after = snapshot(part)
        outcome = {"loss": losses, "gradients": after["gradients"]}
        return outcome | ({"updates": updates(before, after)} if self.steps > 1 else {})
