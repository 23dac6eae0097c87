"""Megatron-Core's GPT with its own DDP, schedules and gradient reductions, and plain SGD outside the dump."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from jobs.outcomes import Outcome
from jobs.pairs import Job
from jobs.recorder import Recorder
from megatron.core import distributed, parallel_state, pipeline_parallel
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig
from torch import Tensor, nn

from fifth import data, megatron_cpu, models
from fifth.updates import mean_over_ranks

LENGTH = 16
EXPERTS = 4
RATE = 0.2


@dataclass(frozen=True)
class Megatron(Job):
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
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        routing = {"num_moe_experts": EXPERTS, "moe_router_topk": 2, "moe_router_load_balancing_type": "none"}
        config = TransformerConfig(
            num_layers=2,
            hidden_size=48,
            ffn_hidden_size=80,
            num_attention_heads=4,
            num_query_groups=2,
            normalization="RMSNorm",
            qk_layernorm=True,
            gated_linear_unit=True,
            activation_func=F.silu,
            add_bias_linear=False,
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
            **(routing if self.experts else {}),
        )
        model = GPTModel(
            config,
            get_gpt_layer_local_spec(config.num_moe_experts, qk_layernorm=True, normalization="RMSNorm"),
            models.VOCABULARY,
            LENGTH,
            pre_process=parallel_state.is_pipeline_first_stage(),
            post_process=parallel_state.is_pipeline_last_stage(),
            share_embeddings_and_output_weights=True,
            position_embedding_type="rope",
        )
        model.model_type = ModelType.encoder_or_decoder
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        return model

    def whole_name(self, name: str, expert_rank: int) -> str:
        """A parameter's name in a model on one device."""
        first_layer = parallel_state.get_pipeline_model_parallel_rank() * 2 // self.pp
        name = re.sub(r"(?<=layers\.)\d+", lambda n: str(int(n[0]) + first_layer), name)
        name = re.sub(r"(?<=local_experts\.)\d+", lambda n: str(int(n[0]) + expert_rank * EXPERTS // self.ep), name)
        return name.replace("output_layer", "embedding.word_embeddings")

    def gather(self, name: str, parameter: nn.Parameter, shard: Tensor) -> Tensor:
        shard = shard.detach().float().clone()
        if not getattr(parameter, "tensor_model_parallel", False):
            return shard
        shards = [torch.empty_like(shard) for _ in range(self.tp)]
        dist.all_gather(shards, shard, group=parallel_state.get_tensor_model_parallel_group())
        if "linear_fc1" in name:  # Each shard holds its part of the gate, then its part of the up projection.
            shards = [piece.chunk(2)[half] for half in (0, 1) for piece in shards]
        return torch.cat(shards, parameter.partition_dim)

    def initialise(self, model: GPTModel) -> None:
        rank = parallel_state.get_tensor_model_parallel_rank()
        expert_rank = 0 if self.bug == "experts-loaded-by-local-index" else self.expert_rank()
        for name, parameter in model.named_parameters():
            random = torch.Generator().manual_seed(zlib.crc32(self.whole_name(name, expert_rank).encode()))
            full = 0.1 * torch.randn(self.gather(name, parameter, parameter).shape, generator=random) + ("norm" in name)
            if "linear_fc1" in name:
                halves = full.chunk(2)[:: -1 if self.bug == "gate-and-up-swapped" and "layers.1." in name else 1]
                full = torch.cat([half.chunk(self.tp)[rank] for half in halves])
            elif getattr(parameter, "tensor_model_parallel", False):
                full = full.chunk(self.tp, parameter.partition_dim)[rank]
            parameter.data.copy_(full)

    def expert_rank(self) -> int:
        return parallel_state.get_expert_model_parallel_rank()

    def plant(self, model: GPTModel) -> None:
        reductions = import_module("megatron.core.distributed.finalize_model_grads")
        if self.bug == "head-norms-unsynced":
            reductions._allreduce_layernorm_grads = lambda *_: None
        if self.bug == "tied-stages-unsynced":
            reductions._allreduce_embedding_grads = lambda *_: None
        if self.bug == "vocabulary-range-off-by-one" and dist.get_rank() == 1:
            model.embedding.word_embeddings.vocab_start_index -= 1
            model.embedding.word_embeddings.vocab_end_index -= 1

    def load(self, step: int) -> list[tuple[Tensor, ...]]:
        share = data.batch("", step, "full", parallel_state.get_data_parallel_rank(), self.dp)["input_ids"]
        positions, mask = torch.arange(LENGTH)[None], torch.ones(1, 1, LENGTH, LENGTH).triu(1).bool()
        return [
            (rows[:, :LENGTH].clone(), positions, mask, rows[:, 1 : LENGTH + 1].clone())
            for rows in share.chunk(self.micro_batches)
        ]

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
        self.plant(model)
        settings = distributed.DistributedDataParallelConfig(grad_reduce_in_fp32=True)
        wrapped = distributed.DistributedDataParallel(model.config, settings, model)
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
                    seq_length=LENGTH,
                    micro_batch_size=len(batches[0][0]),
                    forward_only=False,
                )
            for parameter in model.parameters():
                parameter.data.sub_(RATE * parameter.main_grad)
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
