"""The device and the precision that suit a machine."""

import logging
import os
import re
import shutil
import warnings
from functools import cache

import torch

from videocontrolnet.errors import SettingsError

# Turing chips with no tensor cores, on which float16 gives black pictures.
BROKEN_HALF = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX ?[45]50|CMP 30HX")
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")  # a GPU's, Unix's and Windows' words
OTHER_BUILD = "install a PyTorch that suits the GPU and its driver, as https://pytorch.org/get-started/locally/ shows"

logger = logging.getLogger(__name__)


def choose_device(name: str | None) -> torch.device:
    """The named device, or the best that works. Each process under torchrun takes its own GPU."""
    if name == "cpu":
        return torch.device(name)
    faults = _gpus()
    usable = [device for device, fault in faults.items() if fault is None]
    fitting = [device for device in faults if name in (None, device, device.partition(":")[0])]
    if working := [device for device in fitting if device in usable]:
        return torch.device(working[int(os.environ.get("LOCAL_RANK", 0)) % len(working)])
    if name is None:
        if fitting:
            _warn_once(f"The GPU cannot be used, so the CPU does the work: {faults[fitting[0]]}.")
        return torch.device("cpu")
    cause = f"cannot be used: {faults[fitting[0]]}" if fitting else "PyTorch does not find here"
    raise SettingsError(f"--device is {name}, which {cause}. Choose from {', '.join([*usable, 'cpu'])}.")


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
        return torch.float32 if _float16_fault(device) else torch.float16
    return torch.bfloat16 if has_bfloat16(device) and not small else torch.float32


def with_full_range(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The precision for a network whose activations overflow float16, as those of SDXL's VAE do."""
    if dtype != torch.float16:
        return dtype
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def announce(model: str, device: torch.device, dtype: torch.dtype, large: bool) -> None:
    """Say where and in what precision a model is to run, before its weights are fetched."""
    place = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    fault = _float16_fault(device)
    note = f"; float16 is {fault} on this GPU" if fault else ""
    logger.info("Running %s on %s in %s%s.", model, place, str(dtype).removeprefix("torch."), note)
    if large and device.type == "cpu":
        logger.warning(
            "%s is a large model, and on a CPU each picture may take minutes. Use a GPU, or try things out with "
            "--model mini.",
            model,
        )


def out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception class for it."""
    return any(words in str(error) for words in OUT_OF_MEMORY)


def _gpus() -> dict[str, str | None]:
    """Each GPU that the machine has, with why it cannot be used."""
    faults = {f"cuda:{index}": _cuda_fault(index) for index in range(torch.cuda.device_count())}
    if not faults and not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        faults["cuda:0"] = f"PyTorch {torch.__version__} is a build without CUDA; {OTHER_BUILD}"
    if torch.backends.mps.is_available():
        faults["mps"] = None
    elif torch.backends.mps.is_built():
        faults["mps"] = f"PyTorch {torch.__version__} finds no Metal device, or needs a later macOS"
    return faults


def _cuda_fault(index: int) -> str | None:
    """The driver lists a GPU even if CUDA cannot start, or if this PyTorch holds no code for it."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own say the same at length
        try:
            if not torch.cuda.is_available():
                torch.cuda.init()  # raises the reason
            major, minor = torch.cuda.get_device_capability(index)
        except (RuntimeError, AssertionError) as error:
            reason = re.split(r"(?<=\.)\s|\n", str(error))[0].rstrip(".")
            return f"CUDA does not start ({reason}); update the driver, or {OTHER_BUILD}"
    # Machine code (sm) serves later GPUs of its own generation, and PTX (compute) all later ones. ROCm lists neither.
    builds, own = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())), 10 * major + minor
    if not builds or any((10 * major if kind == "sm" else 0) <= int(number) <= own for kind, number in builds):
        return None
    gpu = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    return f"PyTorch {torch.__version__} is a build without code for the {gpu}; {OTHER_BUILD}"


def _float16_fault(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None
    if BROKEN_HALF.search(torch.cuda.get_device_name(device)):
        return "broken"
    capability = tuple(torch.cuda.get_device_capability(device))
    return "slow" if capability < (7, 0) and capability != (6, 0) else None  # of the older chips, only the P100 has it


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)
