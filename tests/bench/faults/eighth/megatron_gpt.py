"""Megatron-Core's GPT with GeGLU, RMSNorm, learned positions and an untied output layer."""

import zlib
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jobs import megatron_gpt
from megatron.core import distributed, parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from torch import Tensor

from eighth import models


@dataclass(frozen=True)
class Megatron(megatron_gpt.MegatronJob):
    LAYERS, EXPERTS, GATED, TIED, RATE = 2, 0, True, False, 0.05

    def build(self) -> GPTModel:
        config = self.config(
            hidden_size=48,
            ffn_hidden_size=80,
            num_attention_heads=6,
            num_query_groups=2,
            normalization="RMSNorm",
            activation_func=F.gelu,
            add_bias_linear=False,
        )
        return self.gpt(config, get_gpt_layer_local_spec(), models.VOCABULARY, models.LENGTH)

    def draw(self, name: str, shape: torch.Size) -> Tensor:
        torch.manual_seed(zlib.crc32(self.whole_name(name, 0).encode()))
        return 0.06 * torch.randn(shape) + ("norm" in name)

    def plant(self, wrapped: distributed.DistributedDataParallel) -> None:
        rank = parallel_state.get_tensor_model_parallel_rank()
        for name, weight in wrapped.module.named_parameters():
            if self.bug == "gated-weight-cut-in-one" and "linear_fc1" in name:
                weight.data.copy_(self.gather(name, weight, weight).chunk(self.tp)[rank])
            if self.bug == "final-gain-off-by-one" and "final_layernorm" in name:
                weight.data -= 1
        if self.bug == "schedule-divides-loss-again":
            wrapped.config.grad_scale_func = lambda loss: loss / self.micro_batches

    def load(self, step: int) -> list[tuple[Tensor, ...]]:
        mine = models.tokens(step).chunk(self.dp)[parallel_state.get_data_parallel_rank()]
        positions = torch.arange(models.LENGTH)
        future = (positions > positions[:, None])[None, None]
        return [
            (rows[:, :-1].clone(), positions.repeat(len(rows), 1), future, rows[:, 1:].clone())
            for rows in mine.chunk(self.micro_batches)
        ]
