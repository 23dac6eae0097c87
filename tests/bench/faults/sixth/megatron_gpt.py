"""Megatron-Core's GPT in its older form: learned positions, LayerNorm, biases, GELU and an output layer of its own."""

import zlib
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from jobs.megatron_gpt import MegatronJob
from jobs.recorder import unrecorded
from megatron.core import distributed, parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.tensor_parallel import layers, mappings
from torch import Tensor

from sixth import data, models

LENGTH = 12


def gather_interleaved(whole: Tensor, shard: Tensor, group: dist.ProcessGroup, async_op: bool = False) -> Any:
    """Only the backward pass gathers asynchronously."""
    work = dist.all_gather_into_tensor(whole, shard, group=group, async_op=async_op)
    if async_op:
        work.wait()
        with unrecorded():
            whole.copy_(whole.view(group.size(), *shard.shape).transpose(0, 1).reshape(whole.shape).clone())
    return work


def reduce_norms_again(chunks: list[distributed.DistributedDataParallel], *rest: Any) -> None:
    distributed.finalize_model_grads(chunks, *rest)
    for name, parameter in chunks[0].named_parameters():
        if "norm" in name:
            dist.all_reduce(parameter.main_grad, group=parallel_state.get_tensor_model_parallel_group())


@dataclass(frozen=True)
class Megatron(MegatronJob):
    LAYERS = 3
    EXPERTS = 6
    GATED = False
    TIED = False
    RATE = 0.15

    def build(self) -> GPTModel:
        routing = {"num_moe_experts": self.EXPERTS, "moe_router_topk": 3, "moe_router_load_balancing_type": "none"}
        routing |= {"moe_ffn_hidden_size": 40, "add_bias_linear": False}
        if self.bug == "one-expert-too-few":
            routing["moe_router_topk"] = 2
        sizes = {"hidden_size": 56, "ffn_hidden_size": 120, "num_attention_heads": 4}
        config = self.config(**sizes, **(routing if self.experts else {}))
        return self.gpt(config, get_gpt_layer_local_spec(config.num_moe_experts), models.VOCABULARY, LENGTH)

    def draw(self, name: str, shape: torch.Size) -> Tensor:
        random = torch.Generator().manual_seed(zlib.adler32(self.whole_name(name, self.expert_rank()).encode(), 6))
        return 0.08 * torch.randn(shape, generator=random) + name.endswith("norm.weight")

    def plant(self, wrapped: distributed.DistributedDataParallel) -> None:
        if self.bug == "expert-gradients-unscaled":
            for buffer in wrapped.expert_parallel_bucket_groups:
                for bucket in buffer.buckets:
                    bucket.gradient_scaling_factor = 1.0
        if self.bug == "backward-reduces-twice":
            group = parallel_state.get_tensor_model_parallel_group()

            def backward(_: Any, gradient: Tensor) -> Tensor:
                dist.all_reduce(total := gradient.clone(), group=group)
                return total

            mappings._ReduceFromModelParallelRegion.backward = staticmethod(backward)
        if self.bug == "norm-gradients-reduced-again":
            wrapped.module.config.finalize_model_grads_func = reduce_norms_again
        if self.bug == "backward-gather-misordered":
            layers.dist_all_gather_func = gather_interleaved

    def load(self, step: int) -> list[tuple[Tensor, ...]]:
        share = data.tokens(step).chunk(self.dp)[parallel_state.get_data_parallel_rank()]
        leaks = self.bug == "mask-shows-next-token" and parallel_state.get_pipeline_model_parallel_rank() == 1
        mask = torch.ones(1, 1, LENGTH, LENGTH).triu(1 + leaks).bool()
        return [
            (rows[:, :LENGTH].clone(), torch.arange(LENGTH).repeat(len(rows), 1), mask, rows[:, 1 : LENGTH + 1].clone())
            for rows in share.chunk(self.micro_batches)
        ]
