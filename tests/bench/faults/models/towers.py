"""Two towers, a token mixer for images and a convolutional one for text, trained with a contrastive loss."""

import torch
import torch.nn.functional as F
from cases import Bug, Case, Variant
from kernels import aten
from plants import backward_kernel, setting, weight
from torch import nn

WIDTH, PATCHES, VOCABULARY, LENGTH, SAMPLES = 32, 9, 80, 12, 12
MICRO_BATCHES = 1


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.tokens = nn.Sequential(nn.Linear(PATCHES, 16), nn.Mish(), nn.Linear(16, PATCHES))
        self.channels = nn.Sequential(nn.Linear(WIDTH, 64), nn.Mish(), nn.Linear(64, WIDTH))

    def forward(self, x):
        x = x + self.tokens(self.norm1(x).transpose(1, 2)).transpose(1, 2)
        return x + self.channels(self.norm2(x))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.convs = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, 3, padding=gap, dilation=gap) for gap in (1, 2))
        self.counts_padding = False

    def forward(self, text):
        x = self.embed(text).transpose(1, 2)
        for conv in self.convs:
            x = x + torch.tanh(conv(x))
        present = (text > 0)[:, None].to(x.dtype)
        return (x * present).sum(-1) / (LENGTH if self.counts_padding else present.sum(-1))


class Contrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor([2.66]))
        self.spelled_out = False

    def loss(self, logits):
        if self.spelled_out:
            return (torch.logsumexp(logits, -1) - logits.diagonal()).mean()
        return F.cross_entropy(logits, torch.arange(SAMPLES))

    def forward(self, image, text):
        logits = (torch.matmul(F.normalize(image), F.normalize(text).t()) * self.log_scale.exp()).float()
        return (self.loss(logits) + self.loss(logits.t())) / 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Linear(48, WIDTH), Mixer(), Mixer(), nn.LayerNorm(WIDTH))
        self.text = Text()
        self.image_head, self.text_head = nn.Linear(WIDTH, 24, bias=False), nn.Linear(WIDTH, 24, bias=False)
        self.contrast = Contrast()

    def forward(self, patches, text):
        return self.contrast(self.image_head(self.image(patches).mean(1)), self.text_head(self.text(text)))


def batch():
    present = torch.arange(LENGTH) < torch.randint(4, LENGTH + 1, (SAMPLES, 1))
    text = torch.randint(1, VOCABULARY, (SAMPLES, LENGTH)) * present
    return {"patches": torch.randn(SAMPLES, PATCHES, 48), "text": text}


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=5e-4, betas=(0.9, 0.98), eps=1e-6)


def four_bit(values):
    step = values.abs().max() / 7
    return (values / step).round() * step


SPELLED_OUT = Variant("the target spells out its cross entropy", "contrast", setting(spelled_out=True))

CASES = [
    Case("control-bf16", "bf16-split", steps=3, seed=1),
    Case("control-loss", "fp16-autocast", variant=SPELLED_OUT),
    Case("control-tensor", "bf16", task="tensor", seed=2),
    Case(
        "padding-counted",
        "bf16",
        Bug("The mean over tokens counts padding.", "text", "Tensor.__truediv__", setting(counts_padding=True)),
    ),
    Case(
        "quantised-weight",
        "fp16",
        Bug(
            "One weight went through 4-bit quantisation.",
            r"image\.2\.channels\.0",
            "Functional.linear",
            weight(four_bit),
        ),
        task="tensor",
    ),
    Case(
        "padding-mode",
        "bf16-order",
        Bug(
            "One convolution pads by wrapping around, not with zeros.",
            r"text\.convs\.1",
            "Functional.pad* Functional.conv1d",
            setting(padding_mode="circular"),
        ),
    ),
    Case(
        "tanh-backward",
        "bf16-autocast",
        Bug(
            "The tanh backward kernel takes 1 - |y| for 1 - y^2.",
            "text",
            "Torch.tanh*",
            backward_kernel(aten.tanh_backward, lambda _, gradient, y: gradient * (1 - y.abs())),
            backward=True,
        ),
    ),
    Case(
        "embedding-gradient",
        "fp16-own-scale",
        Bug(
            "The embedding's backward kernel divides by each token's frequency.",
            r"text\.embed",
            "Functional.embedding parameters_grad",
            backward_kernel(aten.embedding_dense_backward, lambda op, *args: op(*args[:4], True)),
            backward=True,
        ),
    ),
]
