"""What a case is made of: two precisions, at most one harmless variant, and at most one bug."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: torch.dtype
    autocast: bool = False
    split_sums: bool = False
    loss_scale: float = 1.0


@dataclass(frozen=True)
class Noise:
    about: str
    target: Precision
    golden: Precision


FP32 = Precision("fp32", torch.float32)
FP32_SCALED = Precision("fp32-scaled", torch.float32, loss_scale=256.0)
BF16 = Precision("bf16", torch.bfloat16)
BF16_SPLIT = Precision("bf16-split", torch.bfloat16, split_sums=True)
FP16_SCALED = Precision("fp16-scaled", torch.float16, loss_scale=256.0)
FP16_AUTOCAST = Precision("fp16-autocast", torch.float16, autocast=True, split_sums=True, loss_scale=256.0)

NOISES = {
    "bf16": Noise("bf16 against fp32", BF16, FP32),
    "bf16-split": Noise("bf16 with another summation order against fp32", BF16_SPLIT, FP32),
    "bf16-autocast": Noise(
        "bf16 autocast against fp32", Precision("bf16-autocast", torch.bfloat16, autocast=True), FP32
    ),
    "bf16-order": Noise("same precision, other summation order (bf16)", BF16_SPLIT, BF16),
    "fp32-order": Noise(
        "same precision, other summation order (fp32)", Precision("fp32-split", torch.float32, split_sums=True), FP32
    ),
    "fp16": Noise("fp16 against fp32, both with loss scale 256", FP16_SCALED, FP32_SCALED),
    "fp16-autocast": Noise(
        "fp16 autocast with another summation order against fp32, both with loss scale 256", FP16_AUTOCAST, FP32_SCALED
    ),
    "fp16-own-scale": Noise("fp16 autocast with loss scale 256 against fp32 without one", FP16_AUTOCAST, FP32),
}


@dataclass(frozen=True)
class Bug:
    """`plant(run, module)` is called before `step` for each module whose path matches the regex `where`.

    `calls` names the faulty calls directly inside those modules, such as "Functional.gelu". Of several calls with that
    name, the one that differs first is meant, or all of them after a "*". "parameters_grad" adds their gradients.
    `calls` is empty when the faulty call is absent or not recorded. `where` is empty for the model itself.
    """

    about: str
    where: str
    calls: str
    plant: Callable
    backward: bool = False
    step: int = 0


@dataclass(frozen=True)
class Variant:
    """Another way to compute the same thing, which only the target takes. It is planted as a bug is, before step 0."""

    about: str
    where: str
    plant: Callable


@dataclass(frozen=True)
class Case:
    name: str
    noise: str
    bug: Bug | None = None
    steps: int = 1
    task: str = "statistics"
    seed: int = 0
    variant: Variant | None = None
