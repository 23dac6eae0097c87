"""Megatron-Core's GPT with its own DDP, schedules and gradient reductions, and plain SGD outside the dump."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from megatron.core import distributed, parallel_state, pipeline_parallel
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.transformer import ModuleSpec, TransformerConfig
from torch import Tensor, nn

from jobs import megatron_cpu
from jobs.outcomes import Outcome, mean_over_ranks
from jobs.pairs import Job
from jobs.recorder import Recorder


@dataclass(frozen=True)
class MegatronJob(Job):
    """A set supplies the architecture, the weights, the data and the bugs."""

    LAYERS: ClassVar[int]
    EXPERTS: ClassVar[int]
    GATED: ClassVar[bool]
    TIED: ClassVar[bool]
    RATE: ClassVar[float]

    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1
    experts: bool = False
    sequence_parallel: bool = False
    micro_batches: int = 1
    steps: int = 1

    @property
    def world(self) -> int:
        return self.tp * self.pp * self.dp

    def build(self) -> GPTModel:
        raise NotImplementedError

    def draw(self, name: str, shape: torch.Size) -> Tensor:
        """The whole initial value of one of this rank's parameters."""
        raise NotImplementedError

    def plant(self, wrapped: distributed.DistributedDataParallel) -> None:
        raise NotImplementedError

    def load(self, step: int) -> list[tuple[Tensor, ...]]:
        """This rank's micro-batches: tokens, positions, mask and labels."""
        raise NotImplementedError

    def config(self, **architecture: Any) -> TransformerConfig:
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        return TransformerConfig(
            num_layers=self.LAYERS,
            gated_linear_unit=self.GATED,
            hidden_dropout=0.0,
            attention_dropout=0.0,
            use_cpu_initialization=True,
            bf16=self.precision == "bf16",
            params_dtype=dtype,
            pipeline_dtype=dtype,
            tensor_model_parallel_size=self.tp,
            pipeline_model_parallel_size=self.pp,
            expert_model_parallel_size=self.ep,
            sequence_parallel=self.sequence_parallel,
            finalize_model_grads_func=distributed.finalize_model_grads,
            **architecture,
        )

    def gpt(self, config: TransformerConfig, spec: ModuleSpec, vocabulary: int, length: int, **more: Any) -> GPTModel:
        model = GPTModel(
            config,
            spec,
            vocabulary,
            length,
            pre_process=parallel_state.is_pipeline_first_stage(),
            post_process=parallel_state.is_pipeline_last_stage(),
            share_embeddings_and_output_weights=self.TIED,
            **more,
        )
        model.model_type = ModelType.encoder_or_decoder
        for parameter in model.parameters():
            parameter.data = parameter.data.to(config.params_dtype)
        return model

    def whole_name(self, name: str, expert_rank: int) -> str:
        """A parameter's name in a model on one device."""
        first_layer = parallel_state.get_pipeline_model_parallel_rank() * self.LAYERS // self.pp
        name = re.sub(r"(?<=layers\.)\d+", lambda n: str(int(n[0]) + first_layer), name)
        name = re.sub(
            r"(?<=local_experts\.)\d+", lambda n: str(int(n[0]) + expert_rank * self.EXPERTS // self.ep), name
        )
        return name.replace("output_layer", "embedding.word_embeddings") if self.TIED else name

    def gather(self, name: str, parameter: nn.Parameter, shard: Tensor) -> Tensor:
        shard = shard.detach().float().clone()
        if not getattr(parameter, "tensor_model_parallel", False):
            return shard
        shards = [torch.empty_like(shard) for _ in range(self.tp)]
        dist.all_gather(shards, shard, group=parallel_state.get_tensor_model_parallel_group())
        if (
            self.GATED and "linear_fc1" in name
        ):  # Each shard holds its part of the gate, then its part of the up projection.
            shards = [piece.chunk(2)[half] for half in (0, 1) for piece in shards]
        return torch.cat(shards, parameter.partition_dim)

    def initialise(self, model: GPTModel) -> None:
        rank = parallel_state.get_tensor_model_parallel_rank()
        for name, parameter in model.named_parameters():
            full = self.draw(name, self.gather(name, parameter, parameter).shape)
            if self.GATED and "linear_fc1" in name:
                full = torch.cat([half.chunk(self.tp)[rank] for half in full.chunk(2)])
            elif getattr(parameter, "tensor_model_parallel", False):
                full = full.chunk(self.tp, parameter.partition_dim)[rank]
            parameter.data.copy_(full)

    def expert_rank(self) -> int:
        return parallel_state.get_expert_model_parallel_rank()

    def outcome(self, model: GPTModel, attribute: str) -> dict[str, Tensor]:
        return {
            self.whole_name(name, self.expert_rank()): self.gather(name, parameter, getattr(parameter, attribute))
            for name, parameter in model.named_parameters()
        }

    def run(self, recorder: Recorder) -> Outcome:
        megatron_cpu.patch()
        parallel_state.initialize_model_parallel(self.tp, self.pp, expert_model_parallel_size=self.ep)
        model = self.build()
        self.initialise(model)
        settings = distributed.DistributedDataParallelConfig(grad_reduce_in_fp32=True)
        wrapped = distributed.DistributedDataParallel(model.config, settings, model)
        self.plant(wrapped)
        before, losses = self.outcome(model, "data"), {}
        for step in range(self.steps):
            batches = self.load(step)
            wrapped.zero_grad_buffer()
            with recorder.step(wrapped):
                parts = pipeline_parallel.get_forward_backward_func()(
                    forward_step_func=forward_step,
                    data_iterator=iter(batches),
                    model=wrapped,
                    num_microbatches=self.micro_batches,
                    seq_length=batches[0][0].shape[1],
                    micro_batch_size=len(batches[0][0]),
                    forward_only=False,
                )
            for parameter in model.parameters():
                parameter.data.sub_(self.RATE * parameter.main_grad)
            total = sum((part["loss"] for part in parts), torch.zeros(()))
            losses[str(step)] = mean_over_ranks(total) * self.pp / self.micro_batches
        outcome = {"loss": losses, "gradients": self.outcome(model, "main_grad")}
        moved = {name: weight - before[name] for name, weight in self.outcome(model, "data").items()}
        return outcome | ({"updates": moved} if self.steps > 1 else {})


def mean_loss(losses: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    loss = losses.float().mean()
    return loss, {"loss": loss.detach().clone()}


def forward_step(batches: Iterator[tuple[Tensor, ...]], model: nn.Module) -> tuple[Tensor, Any]:
    tokens, positions, mask, labels = next(batches)
    return model(tokens, positions, mask, labels=labels), mean_loss
