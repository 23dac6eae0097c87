"""Megatron-Core's GPT with the set's architecture, data and bugs."""

import zlib
from dataclasses import dataclass
from importlib import import_module

import torch
import torch.distributed as dist
import torch.nn.functional as F
from jobs.megatron_gpt import MegatronJob
from megatron.core import distributed, parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from torch import Tensor

from fifth import data, models

LENGTH = 16


@dataclass(frozen=True)
class Megatron(MegatronJob):
    LAYERS = 2
    EXPERTS = 4
    GATED = True
    TIED = True
    RATE = 0.2

    def build(self) -> GPTModel:
        routing = {"num_moe_experts": self.EXPERTS, "moe_router_topk": 2, "moe_router_load_balancing_type": "none"}
        config = self.config(
            hidden_size=48,
            ffn_hidden_size=80,
            num_attention_heads=4,
            num_query_groups=2,
            normalization="RMSNorm",
            qk_layernorm=True,
            activation_func=F.silu,
            add_bias_linear=False,
            **(routing if self.experts else {}),
        )
        spec = get_gpt_layer_local_spec(config.num_moe_experts, qk_layernorm=True, normalization="RMSNorm")
        return self.gpt(config, spec, models.VOCABULARY, LENGTH, position_embedding_type="rope")

    def draw(self, name: str, shape: torch.Size) -> Tensor:
        expert_rank = 0 if self.bug == "experts-loaded-by-local-index" else self.expert_rank()
        random = torch.Generator().manual_seed(zlib.crc32(self.whole_name(name, expert_rank).encode()))
        full = 0.1 * torch.randn(shape, generator=random) + ("norm" in name)
        swapped = self.bug == "gate-and-up-swapped" and "layers.1." in name and "linear_fc1" in name
        return torch.cat(full.chunk(2)[::-1]) if swapped else full

    def plant(self, wrapped: distributed.DistributedDataParallel) -> None:
        model = wrapped.module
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
