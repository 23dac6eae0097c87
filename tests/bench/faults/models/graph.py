"""A graph attention network over an edge list, which classifies nodes."""

import torch
import torch.nn.functional as F
from cases import Bug, Case
from kernels import aten
from plants import backward_kernel, forward_kernel, setting
from torch import nn

NODES, EDGES, WIDTH, HEADS, CLASSES = 48, 200, 32, 4, 7
MICRO_BATCHES = 1


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH, bias=False)
        self.sender, self.receiver = (nn.Parameter(torch.randn(HEADS, WIDTH // HEADS) * 0.5) for _ in range(2))
        self.slope = 0.2

    def forward(self, x, source, sink):
        h = self.project(x).view(NODES, HEADS, -1)
        score = (h * self.sender).sum(-1).index_select(0, source) + (h * self.receiver).sum(-1).index_select(0, sink)
        score = torch.exp(F.leaky_relu(score, self.slope))
        total = score.new_zeros(NODES, HEADS).index_add(0, sink, score)
        messages = h.index_select(0, source) * (score / total.index_select(0, sink))[..., None]
        return messages.new_zeros(h.shape).index_add(0, sink, messages).flatten(1)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm, self.activation = Attention(), nn.BatchNorm1d(WIDTH), nn.ELU()
        self.has_residual = True

    def forward(self, x, source, sink):
        h = self.activation(self.norm(self.attention(x, source, sink)))
        return h + x if self.has_residual else h


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.classify = nn.Linear(WIDTH, CLASSES)

    def forward(self, x, labels):
        return F.nll_loss(F.log_softmax(self.classify(x).float(), -1), labels)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(20, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(3))
        self.head = Head()

    def forward(self, features, source, sink, labels):
        x = self.stem(features)
        for layer in self.layers:
            x = layer(x, source, sink)
        return self.head(x, labels)


def batch():
    source, sink = (torch.cat([torch.randint(NODES, (EDGES,)), torch.arange(NODES)]) for _ in range(2))
    labels = torch.randint(CLASSES, (NODES,))
    return {"features": torch.randn(NODES, 20), "source": source, "sink": sink, "labels": labels}


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)


def racing_index_add(op, base, axis, index, values):
    kept = torch.arange(len(index)) % 12 != 5
    return op(base, axis, index[kept], values[kept])


def exp_by_squares(op, x):
    """Goes through exp(4x), which overflows fp16."""
    return op(x * 4).sqrt().sqrt()


CASES = [
    Case("control-bf16", "bf16", steps=2, seed=1),
    Case("control-fp16", "fp16", steps=3, seed=2),
    Case(
        "missing-residual",
        "bf16-autocast",
        Bug("One layer leaves out its residual: the call is absent.", r"layers\.2", "", setting(has_residual=False)),
    ),
    Case(
        "exp-overflow",
        "fp16",
        Bug(
            "One exp kernel has an intermediate that overflows fp16.",
            r"layers\.2\.attention",
            "Torch.exp",
            forward_kernel(aten.exp, exp_by_squares),
        ),
    ),
    Case(
        "lost-updates",
        "bf16",
        Bug(
            "One layer's index_add kernel loses one update in twelve, as without atomics.",
            r"layers\.1\.attention",
            "Tensor.index_add*",
            forward_kernel(aten.index_add, racing_index_add),
        ),
    ),
    Case(
        "slope",
        "fp32-order",
        Bug(
            "Every layer's leaky relu has the default slope 0.01, not 0.2.",
            r"layers\.\d\.attention",
            "Functional.leaky_relu",
            setting(slope=0.01),
        ),
    ),
    Case(
        "elu-backward",
        "bf16-split",
        Bug(
            "One elu backward kernel takes its input for its result.",
            r"layers\.0\.activation",
            "Functional.elu",
            backward_kernel(aten.elu_backward, lambda op, *args: op(*args[:4], True, args[5])),
            backward=True,
        ),
        task="tensor",
    ),
]
