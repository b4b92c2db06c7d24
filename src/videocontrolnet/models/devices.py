"""The device and the precision that suit a machine."""

import os

import torch

from videocontrolnet.errors import SettingsError


def choose_device(name: str | None) -> torch.device:
    """The named device, or the best there is. Each process under torchrun takes its own GPU."""
    gpus, mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    name = name or ("cuda" if gpus else "mps" if mps else "cpu")
    if name == "cuda" and gpus:
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % gpus}"
    present = [*(f"cuda:{index}" for index in range(gpus)), *(["mps"] if mps else []), "cpu"]
    if name not in present:
        raise SettingsError(f"--device is {name}, which PyTorch does not find here; choose from {', '.join(present)}.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def choose_dtype(name: str | None, device: torch.device, small: bool) -> torch.dtype:
    """The named precision, or the fastest safe one. A `small` model gains nothing from half precision on a CPU."""
    if name:
        return getattr(torch, name)
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) and not small else torch.float32


def with_full_range(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The precision for a network whose activations overflow float16, as those of SDXL's VAE do."""
    if dtype != torch.float16:
        return dtype
    return torch.bfloat16 if has_bfloat16(device) else torch.float32
