"""Megatron-Core's GPT with squared ReLU, half-rotated heads, tied embeddings and two documents in each row."""

import zlib
from dataclasses import dataclass

import torch
from jobs.megatron_gpt import MegatronJob
from megatron.core import distributed, parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from torch import Tensor, nn

from seventh import data, models

LENGTH = 18
BORDER = 7


def squared_relu(x: Tensor) -> Tensor:
    return torch.relu(x).pow(2)


def detach_weights(router: nn.Module) -> None:
    route = router.forward

    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        weights, chosen = route(x)
        return weights.detach(), chosen

    router.forward = forward


@dataclass(frozen=True)
class Megatron(MegatronJob):
    LAYERS = 3
    EXPERTS = 4
    GATED = False
    TIED = True
    RATE = 0.1

    def build(self) -> GPTModel:
        routing = {"num_moe_experts": self.EXPERTS, "moe_ffn_hidden_size": 28, "moe_router_topk": 2}
        routing |= {"moe_router_pre_softmax": True, "moe_router_load_balancing_type": "none"}
        config = self.config(
            hidden_size=64,
            ffn_hidden_size=112,
            num_attention_heads=8,
            num_query_groups=4,
            activation_func=squared_relu,
            add_bias_linear=False,
            add_qkv_bias=True,
            **(routing if self.experts else {}),
        )
        spec = get_gpt_layer_local_spec(config.num_moe_experts)
        sharded = self.bug != "loss-gets-gathered-logits"
        positions = {"position_embedding_type": "rope", "rotary_percent": 0.5}
        return self.gpt(config, spec, models.VOCABULARY, LENGTH, parallel_output=sharded, **positions)

    def draw(self, name: str, shape: torch.Size) -> Tensor:
        seed = zlib.crc32(self.whole_name(name, self.expert_rank()).encode(), 77)
        return torch.normal(float(name.endswith("norm.weight")), 0.07, shape, generator=torch.manual_seed(seed))

    def plant(self, wrapped: distributed.DistributedDataParallel) -> None:
        for index, layer in enumerate(wrapped.module.decoder.layers):
            if self.bug == "router-gradient-unsummed":
                layer.mlp.router.weight.sequence_parallel = False
            if self.bug == "routing-weights-detached":
                detach_weights(layer.mlp.router)
            if self.bug == "input-gradient-unsummed" and index == 1:
                layer.mlp.linear_fc1.allreduce_dgrad, layer.mlp.linear_fc1.disable_grad_reduce = False, True

    def load(self, step: int) -> list[tuple[Tensor, ...]]:
        share = data.tokens(step).view(self.dp, self.micro_batches, -1, data.LENGTH)
        mask = torch.ones(1, 1, LENGTH, LENGTH).triu(1).bool()
        at_an_end = parallel_state.is_pipeline_first_stage() or parallel_state.is_pipeline_last_stage()
        if at_an_end or self.bug != "middle-stage-lacks-documents":
            mask[..., BORDER:, :BORDER] = True
        return [
            (rows[:, :LENGTH].clone(), torch.arange(LENGTH)[None], mask, rows[:, 1 : LENGTH + 1].clone())
            for rows in share[parallel_state.get_data_parallel_rank()]
        ]
