"""A denoising diffusion step: a U-Net with group norm, a time embedding and upsampling."""

import torch
import torch.nn.functional as F
from cases import Bug, Case, Variant
from kernels import aten
from plants import backward_kernel, forward_kernel, recomputed, setting, weight
from torch import nn

TIME = 32
MICRO_BATCHES = 1


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(4, inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm2, self.conv2 = nn.GroupNorm(4, outputs), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.time = nn.Linear(TIME, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x, time):
        h = self.conv1(F.silu(self.norm1(x))) + self.time(time)[:, :, None, None]
        return (self.conv2(F.silu(self.norm2(h))) + self.skip(x)) / 2**0.5


class Upsample(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.align_corners = False

    def forward(self, x):
        return self.conv(F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=self.align_corners))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(TIME, TIME), nn.SiLU(), nn.Linear(TIME, TIME), nn.SiLU())
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.down = nn.ModuleList([Residual(8, 8), Residual(8, 16)])
        self.middle = Residual(16, 16)
        self.grow = nn.ModuleList([Upsample(16), Upsample(16)])
        self.up = nn.ModuleList([Residual(32, 16), Residual(24, 8)])
        self.norm, self.head = nn.GroupNorm(4, 8), nn.Conv2d(8, 3, 3, padding=1)

    def forward(self, image, noise, raw_time):
        kept = torch.cos(raw_time * (torch.pi / 2000)).pow(2)[:, None, None, None]
        x = self.stem((kept.sqrt() * image + (1 - kept).sqrt() * noise).to(image.dtype))
        angle = raw_time[:, None] * torch.exp(torch.arange(TIME // 2) * -0.6)
        time = self.time(torch.cat([angle.sin(), angle.cos()], -1).to(image.dtype))
        skips = []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool2d(skips[-1], 2)
        x = self.middle(x, time)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1), time)
        return F.mse_loss(self.head(F.silu(self.norm(x))).float(), noise.float())


def batch():
    image = F.interpolate(torch.rand(3, 3, 4, 4) * 2 - 1, size=16, mode="bicubic")
    return {"image": image, "noise": torch.randn(3, 3, 16, 16), "raw_time": torch.randint(1, 999, (3,)).float()}


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=2e-4)


def weight_gradient_misses_a_sample(op, gradient, x, *rest):
    right, short = op(gradient, x, *rest), op(gradient[:-1], x[:-1], *rest)
    return right[0], short[1], right[2]


CASES = [
    Case("control-bf16", "bf16", steps=2, seed=1),
    Case("control-fp16", "fp16-autocast", steps=3, seed=2),
    Case("control-recompute", "bf16", variant=Variant("the way up is recomputed", r"up\.\d", recomputed)),
    Case("control-tensor", "bf16-autocast", task="tensor", seed=3),
    Case(
        "group-count",
        "bf16-split",
        Bug("One group norm has 8 groups, not 4.", r"up\.0\.norm2", "Functional.group_norm", setting(num_groups=8)),
    ),
    Case(
        "align-corners",
        "fp16-autocast",
        Bug("One upsampling aligns corners.", r"grow\.1", "Functional.interpolate", setting(align_corners=True)),
    ),
    Case(
        "norm-eps-kernel",
        "bf16",
        Bug(
            "One group-norm kernel uses an eps of 0.03, whatever it is given.",
            r"down\.1\.norm1",
            "Functional.group_norm",
            forward_kernel(aten.native_group_norm, lambda op, *args: op(*args[:-1], 0.03)),
        ),
    ),
    Case(
        "weight-gradient",
        "fp16",
        Bug(
            "One convolution's weight gradient misses the last sample.",
            r"middle\.conv1",
            "Functional.conv2d parameters_grad",
            backward_kernel(aten.convolution_backward, weight_gradient_misses_a_sample),
            backward=True,
        ),
    ),
    Case(
        "transposed-filter",
        "bf16",
        Bug(
            "One filter is loaded with height and width swapped.",
            r"up\.1\.conv2",
            "Functional.conv2d",
            weight(lambda w: w.transpose(2, 3)),
        ),
        task="tensor",
    ),
]
