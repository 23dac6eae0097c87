"""The versions, devices and switches that can change a job's numbers. The lists are fixed, so no secret is stored."""

from __future__ import annotations

import os
import platform
import sys
from contextlib import suppress
from operator import attrgetter

import torch

LIBRARIES = (
    "torch torch_npu transformers peft accelerate deepspeed megatron.core transformer_engine flash_attn triton numpy"
)
SWITCHES = (
    "version.cuda version.hip get_default_dtype get_num_threads get_float32_matmul_precision "
    "are_deterministic_algorithms_enabled backends.cpu.get_cpu_capability backends.mkldnn.enabled"
)
CUDA_SWITCHES = (
    "backends.cuda.matmul.allow_tf32 backends.cuda.matmul.fp32_precision backends.cudnn.allow_tf32 "
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction backends.cuda.matmul.allow_fp16_accumulation "
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction backends.cudnn.version backends.cudnn.enabled "
    "backends.cudnn.benchmark backends.cudnn.deterministic cuda.nccl.version"
)
ATTENTION_SWITCHES = (
    "backends.cuda.flash_sdp_enabled backends.cuda.mem_efficient_sdp_enabled backends.cuda.math_sdp_enabled "
    "backends.cuda.cudnn_sdp_enabled"
)
NPU_SWITCHES = "npu.matmul.allow_hf32 npu.conv.allow_hf32"
VARIABLES = (
    "NVIDIA_TF32_OVERRIDE TORCH_ALLOW_TF32_CUBLAS_OVERRIDE CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS "
    "NCCL_ALGO NCCL_PROTO NCCL_NVLS_ENABLE NVTE_ALLOW_NONDETERMINISTIC_ALGO NVTE_FLASH_ATTN NVTE_FUSED_ATTN "
    "FLASH_ATTENTION_DETERMINISTIC HIPBLASLT_ALLOW_TF32 TORCH_BLAS_PREFER_HIPBLASLT HCCL_DETERMINISTIC "
    "CLOSE_MATMUL_K_SHIFT INF_NAN_MODE_ENABLE ATEN_CPU_CAPABILITY MKL_CBWR ONEDNN_MAX_CPU_ISA "
    "ONEDNN_DEFAULT_FPMATH_MODE TORCHDYNAMO_DISABLE TORCH_COMPILE_DISABLE PYTHONHASHSEED"
)


def _read_switches(names: str) -> dict[str, str]:
    found = {}
    for name in names.split():
        with suppress(Exception):  # Each version has some of them.
            value = attrgetter(name)(torch)
            found[f"torch.{name}"] = str(value() if callable(value) else value)
    return found


def read(devices: list[torch.device]) -> dict[str, str]:
    types = {device.type for device in devices}
    settings = {"python": platform.python_version(), "machine": platform.machine()}
    for library in LIBRARIES.split():
        if library in sys.modules:
            settings[library] = str(getattr(sys.modules[library], "__version__", "unknown"))
    settings["device"] = "cpu"
    for device in devices:
        if device.type != "cpu":
            settings["device"] = device.type
            with suppress(Exception):
                settings["device"] = getattr(torch, device.type).get_device_name(device)
    # A job that sets no seed gets another in each run.
    settings["seed"] = str(torch.initial_seed())
    settings.update(_read_switches(f"{SWITCHES} {ATTENTION_SWITCHES}"))
    settings.update(
        _read_switches(f"{CUDA_SWITCHES if 'cuda' in types else ''} {NPU_SWITCHES if 'npu' in types else ''}")
    )
    settings.update((name, os.environ[name][:200]) for name in VARIABLES.split() if name in os.environ)
    return settings
