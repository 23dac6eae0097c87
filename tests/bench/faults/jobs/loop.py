"""A hand-written training loop, in any of PyTorch's data- and tensor-parallel layouts."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from kernels import Kernels
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from jobs import sharding
from jobs.outcomes import Outcome, mean_over_ranks, snapshot, updates
from jobs.pairs import Job
from jobs.recorder import Recorder
from jobs.updates import BaseUpdater


def autocast(precision: str) -> AbstractContextManager[Any]:
    dtype = torch.float16 if precision.startswith("fp16") else torch.bfloat16
    return torch.autocast("cpu", dtype, enabled=precision.endswith("autocast"))


@dataclass(frozen=True)
class LoopJob(Job):
    """A set supplies the model and the data."""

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

    def build(self) -> tuple[nn.Module, BaseUpdater]:
        raise NotImplementedError

    def load(self, step: int) -> list[dict]:
        """This rank's micro-batches."""
        raise NotImplementedError

    def accumulate(self, model: nn.Module, updater: BaseUpdater, batches: list[dict]) -> list[torch.Tensor]:
        """Runs the forward and backward passes, and returns each micro-batch's share of the loss.

        A batch's `share` weighs the loss of a model that returns its own batch's mean.
        """
        losses = []
        for batch in batches:
            share, last = batch.pop("share", 1), batch is batches[-1]
            with model.no_sync() if self.wrapper == "ddp" and not last else nullcontext():
                with autocast(self.precision):
                    loss = model(**batch).loss
                losses.append(loss if share == 1 else loss * share)
                updater.scaler.scale(losses[-1]).backward()
            if not last:
                self.between_micro_batches(updater)
        return losses

    def between_micro_batches(self, updater: BaseUpdater) -> None:
        """Called after each backward pass but a step's last."""

    def begin(self, model: nn.Module, step: int) -> None:
        """Called before each step that is dumped."""

    def load_weights(self, model: nn.Module, weights: dict[str, torch.Tensor]) -> None:
        model.load_state_dict(weights)

    def split_tensors(self, model: nn.Module, mesh: DeviceMesh) -> None:
        sharding.split_tensors(model, mesh, self.sequence_parallel)

    def add_checkpointing(self, model: nn.Module) -> None:
        if self.checkpointing == "wrapper":
            apply_activation_checkpointing(model, check_fn=lambda module: "DecoderLayer" in type(module).__name__)
        elif self.checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": self.checkpointing == "reentrant"})

    def distribute(self, model: nn.Module) -> nn.Module:
        if self.world:
            mesh = init_device_mesh("cpu", (self.dp, self.tp), mesh_dim_names=("dp", "tp"))
            if self.tp > 1:
                self.split_tensors(model, mesh["tp"])
            if self.hybrid:
                data_mesh = init_device_mesh("cpu", (2, self.dp // 2), mesh_dim_names=("replicate", "shard"))
            else:
                data_mesh = mesh["dp"]
            if self.wrapper:
                model = sharding.split_data(model, data_mesh, self.wrapper, self.precision)
        if self.compiled:
            for index, layer in enumerate(model.model.layers):
                model.model.layers[index] = torch.compile(layer, backend="eager")
        return model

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
            self.load_weights(model, weights)
            updater.restore(state)
        else:
            recorder.number_from(self.earlier_steps)
        for step in range(self.earlier_steps, self.earlier_steps + self.steps):
            batches = self.load(step)
            model.zero_grad()
            self.begin(model, step)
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
