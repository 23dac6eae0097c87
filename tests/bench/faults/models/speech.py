"""A speech recogniser: log spectra, two blocks of convolution and linear attention, and a CTC loss."""

import torch
import torch.nn.functional as F
from cases import Bug, Case, Variant
from kernels import aten
from plants import backward_kernel, forward_kernel, setting
from torch import nn

BINS, FRAMES, WIDTH, HEADS, LETTERS, SPELLING, SAMPLES = 20, 40, 24, 2, 16, 6, 4
MICRO_BATCHES = 2


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.keys_first = True

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        q, k = F.elu(q) + 1, (F.elu(k) + 1).transpose(-1, -2)
        mixed = torch.matmul(q, torch.matmul(k, v)) if self.keys_first else torch.matmul(torch.matmul(q, k), v)
        return self.out((mixed / torch.matmul(q, k.sum(-1, keepdim=True))).transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.depthwise = nn.Conv1d(WIDTH, 2 * WIDTH, 1), nn.Conv1d(WIDTH, WIDTH, 5, padding=2, groups=WIDTH)
        self.norm, self.narrow = nn.InstanceNorm1d(WIDTH, affine=True), nn.Conv1d(WIDTH, WIDTH, 1)

    def forward(self, x):
        h = self.depthwise(F.glu(self.widen(x.transpose(1, 2)), 1))
        return self.narrow(F.silu(self.norm(h))).transpose(1, 2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 48), nn.SiLU(), nn.Linear(48, WIDTH))
        self.attention, self.convolution, self.norm = Attention(), Convolution(), nn.LayerNorm(WIDTH)
        self.share = 0.5

    def forward(self, x):
        x = x + self.mlp(x) * self.share
        x = x + self.attention(x)
        return self.norm(x + self.convolution(x))


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.floor = 1e-4

    def forward(self, power):
        x = torch.log(power.clamp(min=self.floor))
        return (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.subsample = Features(), nn.Conv1d(BINS, WIDTH, 3, stride=2, padding=1)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, LETTERS)

    def forward(self, power, letters):
        x = self.blocks(F.relu(self.subsample(self.features(power))).transpose(1, 2))
        scores = F.log_softmax(self.head(x).float(), -1).transpose(0, 1)
        return F.ctc_loss(scores, letters, (FRAMES // 2,) * SAMPLES, (SPELLING,) * SAMPLES)


def batch():
    power = (2 * torch.randn(SAMPLES, BINS, FRAMES) - 3).exp()
    return {"power": power, "letters": torch.randint(1, LETTERS, (SAMPLES, SPELLING))}


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=3e-4)


REORDERED = Variant("attention multiplies in the other order", r".*attention", setting(keys_first=False))

CASES = [
    Case("control-fp16", "fp16-own-scale", steps=2, seed=1),
    Case("control-reordered", "bf16", variant=REORDERED),
    Case(
        "log-floor",
        "bf16",
        Bug("Spectra end at 1e-3, not 1e-4: the call is not recorded.", "features", "", setting(floor=1e-3)),
    ),
    Case(
        "half-step",
        "fp16-autocast",
        Bug("One block adds all of its feed-forward, not half.", r"blocks\.1", "Tensor.__mul__", setting(share=1.0)),
    ),
    Case(
        "glu-halves",
        "bf16-split",
        Bug(
            "Every glu kernel gates with the first half, not the second.",
            r"blocks\.\d\.convolution",
            "Functional.glu",
            forward_kernel(aten.glu, lambda op, x, axis: op(x.roll(WIDTH, axis), axis)),
        ),
    ),
    Case(
        "silu-backward",
        "bf16",
        Bug(
            "One silu backward kernel returns 8% too much.",
            r"blocks\.0\.mlp\.2",
            "Functional.silu",
            backward_kernel(aten.silu_backward, lambda op, *args: op(*args) * 1.08),
            backward=True,
        ),
    ),
]
