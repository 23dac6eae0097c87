"""An image classifier with attention in shifted windows, patch merging and layer scale."""

import torch
import torch.nn.functional as F
from cases import Bug, Case, Variant
from kernels import aten
from plants import backward_kernel, forward_kernel, recomputed, scaled_result, setting
from torch import nn

WIDTH, HEADS, WINDOW, CLASSES = 16, 2, 4, 10
MICRO_BATCHES = 1


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position = nn.Parameter(0.5 * torch.randn(HEADS, WINDOW**2, WINDOW**2))
        self.scale, self.fused = (width // HEADS) ** -0.5, False

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, self.position, scale=self.scale)
        else:
            mixed = torch.matmul(F.softmax(torch.matmul(q * self.scale, k.transpose(-1, -2)) + self.position, -1), v)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width, shift):
        super().__init__()
        self.norm1, self.attention, self.norm2 = nn.LayerNorm(width), Attention(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.gain = nn.Parameter(torch.full((width,), 0.7))
        self.shift, self.unshift = -shift, shift

    def forward(self, x):
        samples, side, _, width = x.shape
        count = side // WINDOW
        h = torch.roll(self.norm1(x), (self.shift, self.shift), (1, 2))
        h = h.reshape(samples, count, WINDOW, count, WINDOW, width).transpose(2, 3)
        h = self.attention(h.reshape(-1, WINDOW**2, width)).view(h.shape).transpose(2, 3).reshape(x.shape)
        x = x + torch.roll(h, (self.unshift, self.unshift), (1, 2))
        return x + self.gain * self.mlp(self.norm2(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 2, stride=2)
        self.fine = nn.Sequential(Block(WIDTH, 0), Block(WIDTH, 2))
        self.merge = nn.Linear(4 * WIDTH, 2 * WIDTH, bias=False)
        self.coarse = Block(2 * WIDTH, 0)
        self.norm, self.head = nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, CLASSES)
        self.loss = nn.CrossEntropyLoss(label_smoothing=0.1)

    def forward(self, image, labels):
        x = self.fine(self.patches(image).permute(0, 2, 3, 1))
        x = self.merge(torch.cat([x[:, row::2, column::2] for row in range(2) for column in range(2)], -1))
        return self.loss(self.head(self.norm(self.coarse(x)).mean((1, 2))).float(), labels)


def batch():
    return {"image": torch.randn(4, 3, 16, 16) + torch.randn(4, 3, 1, 1), "labels": torch.randint(CLASSES, (4,))}


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=5e-4, weight_decay=0.05)


def bias_added_twice(op, bias, left, right):
    return op(bias, left, right) + bias


FUSED = Variant("the target calls fused attention", r".*attention", setting(fused=True))
RECOMPUTED = Variant("the first stage is recomputed", r"fine\.\d", recomputed)

CASES = [
    Case("control-fused", "bf16", variant=FUSED),
    Case("control-recompute", "fp16", variant=RECOMPUTED),
    Case("control-order", "bf16-order", steps=3, seed=1),
    Case(
        "attention-scale",
        "bf16-split",
        Bug(
            "One attention scales by the model's width, not the head's.",
            r"coarse\.attention",
            "Tensor.__mul__",
            setting(scale=(2 * WIDTH) ** -0.5),
        ),
    ),
    Case(
        "shift-not-undone",
        "fp16",
        Bug("One block rolls its windows back the wrong way.", r"fine\.1", "Torch.roll", setting(unshift=-2)),
        task="tensor",
    ),
    Case(
        "double-bias",
        "bf16",
        Bug(
            "One linear kernel adds its bias twice.",
            r"coarse\.mlp\.2",
            "Functional.linear",
            forward_kernel(aten.addmm, bias_added_twice),
        ),
        variant=RECOMPUTED,
    ),
    Case(
        "gain-gradient",
        "bf16-autocast",
        Bug(
            "One layer-norm backward kernel returns 0.85 of the gain's gradient.",
            r"fine\.1\.norm2",
            "Functional.layer_norm parameters_grad",
            backward_kernel(aten.native_layer_norm_backward, scaled_result(1, 0.85)),
            backward=True,
        ),
    ),
    Case(
        "loss-sum",
        "fp16-autocast",
        Bug("The loss is a sum, not a mean.", "loss", "Functional.cross_entropy", setting(reduction="sum")),
    ),
]
