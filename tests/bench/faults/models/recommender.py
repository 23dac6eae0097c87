"""A click model: embedding bags, pairwise interactions and a cross network, with gradient accumulation."""

import torch
import torch.nn.functional as F
from cases import Bug, Case
from kernels import aten
from plants import backward_kernel, forward_kernel, loop_setting, setting, weight
from torch import nn

WIDTH, TABLES, ROWS, DENSE, SAMPLES = 16, 4, 50, 13, 32
FEATURES = WIDTH + TABLES * (TABLES + 1) // 2
MICRO_BATCHES = 2


class Interaction(nn.Module):
    def forward(self, vectors):
        rows, columns = torch.tril_indices(TABLES + 1, TABLES + 1, -1)
        return torch.bmm(vectors, vectors.transpose(1, 2))[:, rows, columns]


class Cross(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(FEATURES, FEATURES)

    def forward(self, first, x):
        return first * self.mix(x) + x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(DENSE, 32), nn.ReLU(), nn.Linear(32, WIDTH), nn.ReLU())
        self.tables = nn.ModuleList(nn.EmbeddingBag(ROWS, WIDTH, mode="mean") for _ in range(TABLES))
        self.interaction = Interaction()
        self.cross = nn.ModuleList(Cross() for _ in range(2))
        self.top = nn.Sequential(nn.Linear(FEATURES, 32), nn.LeakyReLU(0.1), nn.Dropout(0.0), nn.Linear(32, 1))

    def forward(self, counts, items, raw_clicks):
        dense = self.bottom(torch.log1p(counts))
        vectors = torch.stack([dense, *(table(items[:, i]).to(dense.dtype) for i, table in enumerate(self.tables))], 1)
        first = x = torch.cat([dense, self.interaction(vectors)], 1)
        for layer in self.cross:
            x = layer(first, x)
        return F.binary_cross_entropy_with_logits(self.top(x).float().squeeze(1), raw_clicks)


def batch():
    return {
        "counts": (torch.randn(SAMPLES, DENSE) * 1.5 + 1).exp().floor(),
        "items": (torch.rand(SAMPLES, TABLES, 3) ** 2 * ROWS).long(),
        "raw_clicks": (torch.rand(SAMPLES) < 0.3).float(),
    }


def optimizer(parameters):
    return torch.optim.Adagrad(parameters, lr=0.01, initial_accumulator_value=0.1)


CASES = [
    Case("control-bf16", "bf16", steps=3, seed=1),
    Case("control-fp16", "fp16-autocast", steps=2, seed=2),
    Case("control-tensor", "fp16", task="tensor", seed=3),
    Case(
        "bag-sum",
        "bf16-autocast",
        Bug("One table sums its bags, not averages.", r"tables\.2", "Functional.embedding_bag", setting(mode="sum")),
    ),
    Case(
        "accumulation-divisor",
        "fp16",
        Bug(
            "The loss is not divided by the number of micro-batches.",
            "",
            "Tensor.__truediv__*",
            loop_setting(loss_divisor=1),
        ),
        steps=2,
    ),
    Case(
        "transposed-weight",
        "bf16",
        Bug("One square weight is loaded transposed.", r"cross\.1\.mix", "Functional.linear", weight(torch.t)),
    ),
    Case(
        "slope-backward",
        "fp16-own-scale",
        Bug(
            "The leaky-relu backward kernel takes a slope of 0.3, where the forward pass has 0.1.",
            r"top\.1",
            "Functional.leaky_relu",
            backward_kernel(aten.leaky_relu_backward, lambda op, gradient, x, _, own: op(gradient, x, 0.3, own)),
            backward=True,
        ),
    ),
    Case(
        "dropped-tail",
        "bf16-order",
        Bug(
            "From step 1 the interaction kernel skips the last 2 of 16 terms of each sum.",
            "interaction",
            "Torch.bmm",
            forward_kernel(aten.bmm, lambda op, left, right: op(left[..., :-2], right[:, :-2])),
            step=1,
        ),
        steps=2,
    ),
]
