"""The training loop with the set's models, data and bugs."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.distributed as dist
from jobs.batches import IGNORED, label_count
from jobs.loop import LoopJob, autocast
from peft.tuners.lora import LoraLayer
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from fifth import data, models, sharding
from fifth.fusions import FUSIONS
from fifth.plants import plant
from fifth.updates import Updater


def activate(model: nn.Module, adapter: str) -> None:
    for module in model.modules():
        if isinstance(module, LoraLayer):
            module._active_adapter = [adapter]


@dataclass(frozen=True)
class Loop(LoopJob):
    def build(self) -> tuple[nn.Module, Updater]:
        model = models.build(self.model, self.attention, self.precision)
        for name in self.fusions:
            FUSIONS[name](model)
        plant(model, self.bug)
        self.add_checkpointing(model)
        if self.adapters:
            model = models.with_adapters(model, self.adapters)
            if self.bug == "checkpoint-starves-adapters":
                model.get_input_embeddings()._forward_hooks.clear()
        model = self.distribute(model)
        return model, Updater(model, self.optimizer, self.clip, self.precision == "fp16-autocast", self.bug)

    def load(self, step: int) -> list[dict]:
        rank = dist.get_rank() if self.world else 0
        share = {"ranks-read-one-shard": 0, "tensor-peers-read-other-data": rank % self.dp}.get(
            self.bug, rank // self.tp
        )
        if self.bug == "resume-rereads-data" and step >= self.earlier_steps:
            step -= self.earlier_steps
        parts = self.dp * self.micro_batches
        batches = [data.batch(self.model, step, self.layout, part, parts) for part in range(parts)]
        for batch in batches:
            if self.bug == "packed-labels-cross-documents":
                batch["labels"] = batch["input_ids"].clone()
                batch["labels"][0, 0] = IGNORED
            if self.bug == "left-padding-shifts-positions":
                del batch["position_ids"]
            if "pixel_values" in batch and self.precision == "bf16":
                batch["pixel_values"] = batch["pixel_values"].bfloat16()
        # The reduction averages over the data-parallel ranks.
        replicas = self.world if self.bug == "loss-scaled-by-world-size" else self.dp
        tokens = sum(map(label_count, batches)) / replicas
        mine = batches[share * self.micro_batches :][: self.micro_batches]
        if self.model in models.IMAGE_MODELS | models.UNSHIFTED_MODELS:
            return [batch | {"weight": label_count(batch) / tokens} for batch in mine]
        return [batch | {"num_items_in_batch": tokens} for batch in mine]

    def accumulate(self, model: nn.Module, updater: Updater, batches: list[dict]) -> list[torch.Tensor]:
        losses = []
        synced = 0 if self.bug == "ddp-syncs-first-micro-batch" else len(batches) - 1
        for index, batch in enumerate(batches):
            if self.bug == "gradients-cleared-each-micro-batch":
                model.zero_grad()
            weight = batch.pop("weight", 1)
            with model.no_sync() if self.wrapper == "ddp" and index != synced else nullcontext():
                with autocast(self.precision):
                    loss = model(**batch).loss
                losses.append(loss if weight == 1 else loss * weight)
                if self.bug == "recomputed-with-other-adapter":
                    activate(model, "extra1")
                updater.scaler.scale(losses[-1]).backward()
                activate(model, "default")
        return losses

    def split_tensors(self, model: nn.Module, mesh: DeviceMesh) -> None:
        sharding.split_tensors(model, mesh, self.sequence_parallel, self.bug)

    def begin(self, model: nn.Module, step: int) -> None:
        if self.bug == "batch-norm-left-in-eval" and step == 1:
            model.module.resnet.encoder.stages[1].eval()
