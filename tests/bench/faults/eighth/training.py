"""The training loop, Trainer and the pipeline, with the set's models, data and bugs."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import transformers as hf
from jobs import sharding
from jobs.batches import IGNORED, Batch, collate, label_count
from jobs.loop import LoopJob
from jobs.pipeline import PipelineJob
from jobs.recorder import Recorder
from jobs.stages import Stage
from jobs.trainer import InOrder, TrainerJob
from jobs.updates import BaseUpdater
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.pipelining import PipelineStage
from torch.distributed.tensor import DTensor, Partial

from eighth import models, plants


class Updater(BaseUpdater):
    def __init__(self, model: nn.Module, kind: str, clip: float = 0.0, bug: str = "") -> None:
        self.bug = bug
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if kind == "sgd":
            optimizer = torch.optim.SGD(trained, 0.08, momentum=0.9, nesterov=True)
        else:
            adam = torch.optim.Adam if bug == "decay-enters-moments" else torch.optim.AdamW
            optimizer = adam(trained, 3e-3, (0.9, 0.95), 1e-6, weight_decay=0.1, foreach=kind == "foreach")
        super().__init__(optimizer, lambda step: min(1, (step + 1) / 5), clip, 0.0)

    def restore(self, state: dict[str, Any]) -> None:
        if self.bug == "resume-drops-moments":
            state["optimizer"]["state"] = {}
        if self.bug == "resumed-schedule-one-behind":
            state["schedule"]["last_epoch"] -= 1
            state["optimizer"]["param_groups"][0]["lr"] *= 2 / 3
        super().restore(state)

    def clip_gradients(self) -> None:
        clip = nn.utils.clip_grad_value_ if self.bug == "clips-values" else nn.utils.clip_grad_norm_
        clip(self.parameters, self.clip)


@dataclass(frozen=True)
class Loop(LoopJob):
    def build(self) -> tuple[nn.Module, Updater]:
        model = models.build(self.model, self.attention, self.precision)
        self.add_checkpointing(model)
        if self.bug == "recomputed-with-other-dropout":
            model.gradient_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
        model = models.with_adapters(model) if self.adapters else model
        plants.apply(model, *self.fusions, self.bug)
        model = self.distribute(model)
        if self.bug == "gradients-never-cleared":
            model.zero_grad = lambda: None
        return model, Updater(model, self.optimizer, self.clip, self.bug)

    def split_tensors(self, model: nn.Module, mesh: DeviceMesh) -> None:
        if self.bug != "whole-mlp-summed":
            return super().split_tensors(model, mesh)

        def plan(layer: nn.Module, sequence: bool) -> dict[str, Any]:
            return {path: style for path, style in sharding.layer_plan(layer, sequence).items() if "mlp" not in path}

        sharding.split_tensors(model, mesh, False, plan)
        for layer in model.model.layers:
            down = layer.mlp.down_proj
            down.forward = lambda x, run=down.forward: DTensor.from_local(run(x), mesh, [Partial()]).full_tensor()

    def accumulate(self, model: nn.Module, updater: BaseUpdater, batches: list[dict]) -> list[Tensor]:
        return super().accumulate(model.module if self.bug == "ddp-wrapper-bypassed" else model, updater, batches)

    def between_micro_batches(self, updater: BaseUpdater) -> None:
        if self.bug == "cleared-between-micro-batches":
            updater.optimizer.zero_grad()

    def begin(self, model: nn.Module, step: int) -> None:
        torch.manual_seed(step)
        if self.bug == "left-in-eval-after-validation" and step:
            model.eval()

    def load(self, step: int) -> list[dict]:
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        shares = [
            [models.batch(self.model, step, self.layout, chosen, dtype) for chosen in share]
            for share in torch.arange(models.SAMPLES).view(self.dp, self.micro_batches, -1).tolist()
        ]
        counts = [sum(map(label_count, share)) for share in shares]
        rank = dist.get_rank() // self.tp if self.world else 0
        count = counts[rank] if self.bug == "ranks-count-own-labels" else sum(counts) / self.dp
        for batch in shares[rank]:
            batch |= (
                {"num_items_in_batch": count}
                if self.model in models.COUNTING
                else {"share": label_count(batch) / count}
            )
            if self.bug == "mask-of-ones-joins-documents":
                batch["attention_mask"] = torch.ones_like(batch["input_ids"])
            if self.bug == "positions-count-from-zero":
                batch["position_ids"] = torch.arange(models.LENGTH).expand_as(batch["input_ids"])
            if self.bug == "colours-reversed":
                batch["pixel_values"] = batch["pixel_values"].flip(1)
        return shares[rank]


@dataclass(frozen=True)
class Trained(TrainerJob):
    def collate(self, rows: list[Tensor]) -> Batch:
        batch = collate(rows, "right")
        if self.bug == "labels-shifted-twice":
            batch["labels"] = nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
        return batch

    def trainer(self, recorder: Recorder, callback: hf.TrainerCallback) -> hf.Trainer:
        model = models.build(self.model, "sdpa", self.precision)
        model = models.with_adapters(model) if self.adapters else model
        plants.apply(model, self.bug)
        schedule = "linear" if self.bug == "schedule-defaults-to-linear" else "constant"
        arguments = self.arguments(recorder, models.SAMPLES, learning_rate=1e-3, lr_scheduler_type=schedule)
        rows = [row for step in range(self.earlier_steps + self.steps) for row in models.documents(step)]
        return InOrder(model, arguments, self.collate, rows, callbacks=[callback])


@dataclass(frozen=True)
class Pipeline(PipelineJob):
    stages: tuple[tuple[int, ...], ...] = ((0, 1, 2),)

    def build(self, rank: int) -> nn.Module:
        model = models.build(self.model, "sdpa", self.precision)
        layers = model.model.layers
        if self.bug == "stage-loads-first-layers" and rank:
            for local, number in enumerate(self.stages[rank]):
                layers[number].load_state_dict(layers[local].state_dict())
        if self.bug == "micro-batch-means-summed":
            PipelineStage.scale_grads = lambda *_: None
        return Stage(model, self.stages[rank], rank == 0, rank == len(self.stages) - 1)

    def updater(self, part: nn.Module) -> Updater:
        return Updater(part, "sgd")

    def tokens(self, step: int) -> Tensor:
        return models.tokens(step)
