"""A hand-written training loop, in any of PyTorch's data- and tensor-parallel layouts."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.distributed as dist
from jobs.outcomes import Outcome, whole
from jobs.pairs import Job
from jobs.recorder import Recorder
from kernels import Kernels
from peft.tuners.lora import LoraLayer
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel

from fifth import data, models, sharding
from fifth.fusions import FUSIONS
from fifth.plants import plant
from fifth.updates import Updater, mean_over_ranks


def snapshot(model: nn.Module) -> Outcome:
    """The whole weights and gradients."""
    is_flat = isinstance(model, FullyShardedDataParallel)
    with FullyShardedDataParallel.summon_full_params(model, with_grads=True) if is_flat else nullcontext():
        named = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
        return {"weights": whole(named), "gradients": whole((name, parameter.grad) for name, parameter in named)}


def updates(before: Outcome, after: Outcome) -> dict[str, torch.Tensor]:
    return {name: weight - before["weights"][name] for name, weight in after["weights"].items()}


def activate(model: nn.Module, adapter: str) -> None:
    for module in model.modules():
        if isinstance(module, LoraLayer):
            module._active_adapter = [adapter]


@dataclass(frozen=True)
class Loop(Job):
    model: str
    attention: str = "sdpa"
    layout: str = "right"
    fusions: tuple[str, ...] = ()
    reordered: bool = False  # Another summation order in the matmuls.
    adapters: int = 0
    checkpointing: str = ""  # Or reentrant, plain, wrapper.
    compiled: bool = False
    wrapper: str = ""
    dp: int = 1
    hybrid: bool = False
    tp: int = 1
    sequence_parallel: bool = False
    micro_batches: int = 1
    steps: int = 1
    earlier_steps: int = 0  # These are not dumped.
    resumed: bool = False  # After the earlier steps, everything is built anew, and the dump counts from 0.
    optimizer: str = "adamw"
    optimizer_inside: bool = False
    clip: float = 0.0

    @property
    def world(self) -> int:
        return self.dp * self.tp if self.wrapper or self.tp > 1 else 0

    def build(self) -> tuple[nn.Module, Updater]:
        model = models.build(self.model, self.attention, self.precision)
        for name in self.fusions:
            FUSIONS[name](model)
        plant(model, self.bug)
        if self.checkpointing == "wrapper":
            apply_activation_checkpointing(model, check_fn=lambda module: "DecoderLayer" in type(module).__name__)
        elif self.checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": self.checkpointing == "reentrant"})
        if self.adapters:
            model = models.with_adapters(model, self.adapters)
            if self.bug == "checkpoint-starves-adapters":
                model.get_input_embeddings()._forward_hooks.clear()
        if self.world:
            mesh = init_device_mesh("cpu", (self.dp, self.tp), mesh_dim_names=("dp", "tp"))
            if self.tp > 1:
                sharding.split_tensors(model, mesh["tp"], self.sequence_parallel, self.bug)
            if self.hybrid:
                data_mesh = init_device_mesh("cpu", (2, self.dp // 2), mesh_dim_names=("replicate", "shard"))
            else:
                data_mesh = mesh["dp"]
            if self.wrapper:
                model = sharding.split_data(model, data_mesh, self.wrapper, self.precision)
        if self.compiled:
            for index, layer in enumerate(model.model.layers):
                model.model.layers[index] = torch.compile(layer, backend="eager")
        return model, Updater(model, self.optimizer, self.clip, self.precision == "fp16-autocast", self.bug)

    def load(self, step: int) -> list[dict]:
        """This rank's micro-batches."""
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
                batch["labels"][0, 0] = data.IGNORED
            if self.bug == "left-padding-shifts-positions":
                del batch["position_ids"]
            if "pixel_values" in batch and self.precision == "bf16":
                batch["pixel_values"] = batch["pixel_values"].bfloat16()
        # The reduction averages over the data-parallel ranks.
        replicas = self.world if self.bug == "loss-scaled-by-world-size" else self.dp
        tokens = sum(map(data.label_count, batches)) / replicas
        mine = batches[share * self.micro_batches :][: self.micro_batches]
        if self.model in models.IMAGE_MODELS | models.UNSHIFTED_MODELS:
            return [batch | {"weight": data.label_count(batch) / tokens} for batch in mine]
        return [batch | {"num_items_in_batch": tokens} for batch in mine]

    def accumulate(self, model: nn.Module, updater: Updater, batches: list[dict]) -> list[torch.Tensor]:
        losses = []
        synced = 0 if self.bug == "ddp-syncs-first-micro-batch" else len(batches) - 1
        for index, batch in enumerate(batches):
            if self.bug == "gradients-cleared-each-micro-batch":
                model.zero_grad()
            weight = batch.pop("weight", 1)
            with model.no_sync() if self.wrapper == "ddp" and index != synced else nullcontext():
                with models.autocast(self.precision):
                    loss = model(**batch).loss
                losses.append(loss if weight == 1 else loss * weight)
                if self.bug == "recomputed-with-other-adapter":
                    activate(model, "extra1")
                updater.scaler.scale(losses[-1]).backward()
                activate(model, "default")
        return losses

    def run(self, recorder: Recorder) -> Outcome:
        model, updater = self.build()
        before, losses = snapshot(model), {}
        for step in range(self.earlier_steps):
            self.accumulate(model, updater, self.load(step))
            updater.step()
            model.zero_grad()
        if self.resumed:
            weights, state = model.state_dict(), updater.state()
            model, updater = self.build()
            model.load_state_dict(weights)
            updater.restore(state)
        else:
            recorder.number_from(self.earlier_steps)
        for step in range(self.earlier_steps, self.earlier_steps + self.steps):
            batches = self.load(step)
            model.zero_grad()
            if self.bug == "batch-norm-left-in-eval" and step == 1:
                model.module.resnet.encoder.stages[1].eval()
            with recorder.step(model):
                with Kernels(split_sums=True) if self.reordered else nullcontext():
                    parts = self.accumulate(model, updater, batches)
                if self.optimizer_inside:
                    updater.step()
            if not self.optimizer_inside:
                updater.step()
            losses[str(step)] = mean_over_ranks(sum(part.detach().float() for part in parts))
        after = snapshot(model)
        outcome = {"loss": losses, "gradients": after["gradients"]}
        # A lone update outside the dump is no part of what the dump shows.
        return outcome | ({"updates": updates(before, after)} if self.steps > 1 or self.optimizer_inside else {})
