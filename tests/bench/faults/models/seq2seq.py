"""An encoder-decoder with bucketed relative positions, RMS norm and gated feed-forward layers."""

import torch
import torch.nn.functional as F
from cases import Bug, Case, Variant
from kernels import aten
from plants import backward_kernel, gradients_kept, setting, stale
from torch import nn

WIDTH, HEADS, VOCABULARY, BUCKETS = 32, 4, 96, 16
MICRO_BATCHES = 1


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(WIDTH))
        self.divides = False

    def forward(self, x):
        variance = x.float().pow(2).mean(-1, keepdim=True)
        normal = x / torch.sqrt(variance + 1e-6) if self.divides else x * torch.rsqrt(variance + 1e-6)
        return self.weight * normal.to(self.weight.dtype)


class RelativeBias(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(BUCKETS, HEADS)
        self.exact = BUCKETS // 4

    def forward(self, length):
        place = torch.arange(length)
        offset = place[None] - place[:, None]
        distance = offset.abs()
        far = self.exact + torch.log2(distance.clamp(min=self.exact) / self.exact).long()
        bucket = torch.where(distance < self.exact, distance, far) + (offset > 0) * (BUCKETS // 2)
        return self.table(bucket).permute(2, 0, 1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.axis = -1

    def forward(self, x, memory, hidden, bias=None):
        q, k, v = (t.unflatten(-1, (HEADS, -1)).transpose(1, 2) for t in (self.q(x), self.k(memory), self.v(memory)))
        scores = torch.matmul(q, k.transpose(-1, -2))
        if bias is not None:
            scores = scores + bias
        scores = scores.masked_fill(hidden, torch.finfo(scores.dtype).min)
        weights = F.softmax(scores.float(), dim=self.axis).to(v.dtype)
        return self.o(torch.matmul(weights, v).transpose(1, 2).flatten(2))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(WIDTH, 64), nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)

    def forward(self, x):
        return self.down(F.gelu(self.gate(x), approximate="tanh") * self.up(x))


class Layer(nn.Module):
    def __init__(self, crosses):
        super().__init__()
        self.norms = nn.ModuleList(Norm() for _ in range(2 + crosses))
        self.attention, self.mlp = Attention(), Gated()
        self.cross = Attention() if crosses else None

    def forward(self, x, hidden, bias, memory=None, padding=None):
        normal = self.norms[0](x)
        x = x + self.attention(normal, normal, hidden, bias)
        if self.cross:
            x = x + self.cross(self.norms[2](x), memory, padding)
        return x + self.mlp(self.norms[1](x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.encoder_bias, self.decoder_bias = RelativeBias(), RelativeBias()
        self.encoder = nn.ModuleList(Layer(False) for _ in range(2))
        self.decoder = nn.ModuleList(Layer(True) for _ in range(2))
        self.encoder_norm, self.decoder_norm = Norm(), Norm()

    def forward(self, source, text, padding):
        memory, bias = self.embed(source), self.encoder_bias(source.shape[1])
        for layer in self.encoder:
            memory = layer(memory, padding, bias)
        memory = self.encoder_norm(memory)
        length = text.shape[1] - 1
        x, bias = self.embed(text[:, :-1]), self.decoder_bias(length)
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        for layer in self.decoder:
            x = layer(x, future, bias, memory, padding)
        logits = F.linear(self.decoder_norm(x) * WIDTH**-0.5, self.embed.weight)
        return F.cross_entropy(logits.float().flatten(0, 1), text[:, 1:].flatten())


def batch():
    padding = torch.arange(20) >= torch.randint(8, 21, (4, 1))
    source, text = torch.randint(VOCABULARY, (4, 20)), torch.randint(VOCABULARY, (4, 13))
    return {"source": source, "text": text, "padding": padding[:, None, None]}


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=1e-3)


def gelu_slope_without_density(_op, gradient, x, **_):
    return gradient * torch.sigmoid(1.702 * x)


CASES = [
    Case("control-bf16", "bf16-split", steps=3, seed=1),
    Case("control-fp16", "fp16", steps=2, seed=2),
    Case("control-order", "bf16-order", seed=3),
    Case("control-division", "bf16", variant=Variant("norms divide by sqrt", r".*norm(s\.\d)?", setting(divides=True))),
    Case(
        "bucket-size",
        "bf16",
        Bug("The decoder has 2 exact position buckets, not 4.", "decoder_bias", "Tensor.__truediv__", setting(exact=2)),
    ),
    Case(
        "softmax-axis",
        "fp16",
        Bug(
            "One cross-attention normalises over queries.", r"decoder\.1\.cross", "Functional.softmax", setting(axis=-2)
        ),
    ),
    Case(
        "gelu-backward",
        "bf16-autocast",
        Bug(
            "One gelu backward kernel leaves out the density term.",
            r"encoder\.1\.mlp",
            "Functional.gelu",
            backward_kernel(aten.gelu_backward, gelu_slope_without_density),
            backward=True,
        ),
    ),
    Case(
        "stale-weight",
        "bf16-order",
        Bug(
            "One value weight is from an older checkpoint.",
            r"decoder\.0\.attention\.v",
            "Functional.linear",
            stale(0.2),
        ),
    ),
    Case(
        "gradient-kept",
        "bf16",
        Bug(
            "One layer's gradients are not zeroed after step 0.",
            r"encoder\.0\.mlp\.up",
            "parameters_grad",
            gradients_kept,
            backward=True,
            step=1,
        ),
        steps=2,
    ),
]
