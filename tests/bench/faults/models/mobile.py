"""An image classifier of inverted residuals: depthwise convolutions, batch norm and squeeze-and-excitation."""

import torch
import torch.nn.functional as F
from cases import Bug, Case
from kernels import aten
from plants import backward_kernel, forward_kernel, setting
from torch import nn

CLASSES, SAMPLES = 10, 8
MICRO_BATCHES = 1


class Excite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.squeeze, self.excite = nn.Conv2d(channels, 8, 1), nn.Conv2d(8, channels, 1)

    def forward(self, x):
        return x * F.hardsigmoid(self.excite(F.relu(self.squeeze(F.adaptive_avg_pool2d(x, 1)))))


class Inverted(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        wide = 3 * inputs
        self.widen = nn.Sequential(nn.Conv2d(inputs, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU6())
        depthwise = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False)
        self.filter = nn.Sequential(depthwise, nn.BatchNorm2d(wide), nn.Hardswish())
        self.excite = Excite(wide)
        self.narrow = nn.Sequential(nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        h = self.narrow(self.excite(self.filter(self.widen(x))))
        return h + x if h.shape == x.shape else h


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardswish(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Inverted(8, 8, 1), Inverted(8, 16, 2), Inverted(16, 16, 1))
        self.pool, self.head = nn.AvgPool2d(3, 1, 1), nn.Linear(16, CLASSES)

    def forward(self, image, labels):
        return F.cross_entropy(self.head(self.pool(self.blocks(self.stem(image))).mean((2, 3))).float(), labels)


def batch():
    image = torch.randn(SAMPLES, 3, 16, 16) + 0.5 * torch.randn(SAMPLES, 3, 1, 1)
    return {"image": image, "labels": torch.randint(CLASSES, (SAMPLES,))}


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, nesterov=True)


def last_channel_unwritten(op, *args):
    result = op(*args)
    result[:, -1] = 0
    return result


CASES = [
    Case("control-bf16", "bf16", steps=2, seed=1),
    Case("control-fp16", "fp16-autocast", steps=3, seed=2),
    Case(
        "norm-in-eval",
        "bf16-autocast",
        Bug(
            "One batch norm is left in evaluation mode.",
            r"blocks\.1\.filter\.1",
            "Functional.batch_norm",
            setting(training=False),
        ),
    ),
    Case(
        "pool-divisor",
        "bf16",
        Bug("The pooling does not count padding.", "pool", "Functional.avg_pool2d", setting(count_include_pad=False)),
    ),
    Case(
        "channel-tail",
        "fp16",
        Bug(
            "From step 1 one convolution kernel leaves the last of 48 channels at zero.",
            r"blocks\.2\.widen\.0",
            "Functional.conv2d",
            forward_kernel(aten.convolution, last_channel_unwritten),
            step=1,
        ),
        steps=2,
    ),
    Case(
        "hardswish-backward",
        "bf16-order",
        Bug(
            "One hardswish backward kernel is that of relu.",
            r"blocks\.0\.filter\.2",
            "Functional.hardswish",
            backward_kernel(aten.hardswish_backward, lambda _, gradient, x: gradient * (x > 0)),
            backward=True,
        ),
    ),
    Case(
        "pool-backward",
        "fp16",
        Bug(
            "The max-pool backward kernel spreads each gradient over its window.",
            r"stem\.3",
            "Functional.max_pool2d",
            backward_kernel(
                aten.max_pool2d_with_indices_backward,
                lambda _, gradient, *__: gradient.repeat_interleave(2, 2).repeat_interleave(2, 3) / 4,
            ),
            backward=True,
        ),
    ),
]
