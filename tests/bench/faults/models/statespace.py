"""A selective state-space language model whose scan is a loop over time."""

import torch
import torch.nn.functional as F
from cases import Bug, Case
from kernels import aten
from plants import backward_kernel, batch_changed, forward_kernel, setting
from torch import nn

WIDTH, INNER, STATE, VOCABULARY, LENGTH = 24, 48, 8, 64, 10
MICRO_BATCHES = 1


class Scan(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_rate = nn.Parameter(torch.arange(1.0, STATE + 1).log().repeat(INNER, 1))
        self.through = nn.Parameter(torch.ones(INNER))

    def forward(self, x, delta, write, read):
        decay = torch.exp(delta[..., None] * -torch.exp(self.log_rate.float()))
        inflow = (delta * x)[..., None] * write[:, :, None]
        state, states = torch.zeros_like(decay[:, 0]), []
        for time in range(x.shape[1]):
            state = decay[:, time] * state + inflow[:, time]
            states.append(state)
        return torch.einsum("btdn,btn->btd", torch.stack(states, 1).to(read.dtype), read) + x * self.through


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.widen = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * INNER, bias=False)
        self.conv = nn.Conv1d(INNER, INNER, 4, padding=3, groups=INNER)
        self.select, self.delta = nn.Linear(INNER, 4 + 2 * STATE, bias=False), nn.Linear(4, INNER)
        nn.init.uniform_(self.delta.bias, -3, 0)
        self.scan, self.narrow = Scan(), nn.Linear(INNER, WIDTH, bias=False)
        self.gate = "silu"

    def forward(self, residual):
        x, gate = self.widen(self.norm(residual)).chunk(2, -1)
        x = F.silu(self.conv(x.transpose(1, 2))[..., :LENGTH]).transpose(1, 2)
        delta, write, read = self.select(x).split([4, STATE, STATE], -1)
        y = self.scan(x, F.softplus(self.delta(delta)), write, read)
        return residual + self.narrow(y * getattr(F, self.gate)(gate))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.layers = nn.Sequential(*(Mixer() for _ in range(3)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.smoothing = 0.0

    def forward(self, text):
        logits = self.head(self.norm(self.layers(self.embed(text[:, :-1]))))
        return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten(), label_smoothing=self.smoothing)


def batch():
    return {"text": torch.randint(VOCABULARY, (4, LENGTH + 1))}


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=1e-3, betas=(0.9, 0.95))


def norm_slope_without_centring(op, gradient, x, shape, mean, inverse, gain, *rest):
    results = op(gradient, x, shape, mean, inverse, gain, *rest)
    return (gradient * gain * inverse).to(results[0].dtype), *results[1:]


CASES = [
    Case("control-bf16", "bf16-autocast", steps=2, seed=1),
    Case("control-fp16", "fp16-own-scale", seed=2),
    Case("control-order", "fp32-order", steps=3, seed=3),
    Case(
        "gate-activation",
        "bf16",
        Bug("One gate uses gelu, not silu.", r"layers\.2", "Functional.gelu", setting(gate="gelu")),
    ),
    Case(
        "softplus-kernel",
        "fp16",
        Bug(
            "One softplus kernel switches to the identity above 0, not above 20.",
            r"layers\.1",
            "Functional.softplus",
            forward_kernel(aten.softplus, lambda op, x, *_: op(x, 1, 0)),
        ),
    ),
    Case(
        "norm-eps",
        "bf16-split",
        Bug("The first norm has eps 1e-3, not 1e-5.", r"layers\.0\.norm", "Functional.layer_norm", setting(eps=1e-3)),
    ),
    Case(
        "norm-backward",
        "fp16-autocast",
        Bug(
            "One layer-norm backward kernel treats mean and variance as constants.",
            r"layers\.1\.norm",
            "Functional.layer_norm",
            backward_kernel(aten.native_layer_norm_backward, norm_slope_without_centring),
            backward=True,
        ),
    ),
    Case(
        "other-batch",
        "bf16",
        Bug(
            "In step 2 the loader delivers another batch.",
            "embed",
            "Functional.embedding",
            batch_changed(lambda _: batch()),
            step=2,
        ),
        steps=3,
    ),
]
