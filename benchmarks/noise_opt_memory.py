"""The memory that noise-opt takes, as JSON.

python -m benchmarks.noise_opt_memory
    SD 1.5 at 512x512 in float16 with no GPU: live tensors are counted on the real architecture, with no arithmetic.
python -m benchmarks.noise_opt_memory --device cuda --model FOLDER
    The true peak over one epoch on two frames.
python -m benchmarks.noise_opt_memory --device cpu --model mini --size 32x32 --frames 1000 --window 4 --steps 1
    How memory, disk and time grow with length.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.architectures import ARCHITECTURES, empty_networks
from benchmarks.live_tensors import LiveTensors
from videocontrolnet import ModelSettings, Settings, generate_shot, load_model
from videocontrolnet.diffusion.protocols import Habits
from videocontrolnet.geometry.warping import pixel_grid
from videocontrolnet.methods import noise_opt
from videocontrolnet.methods.job import Job
from videocontrolnet.methods.noise_opt.chain import backward, forward, stages
from videocontrolnet.methods.noise_opt.discrepancy import discrepancy
from videocontrolnet.models.codecs import Autoencoder
from videocontrolnet.models.controlnets import ControlNet
from videocontrolnet.models.denoiser import ControlledUNet, GuidedDenoiser
from videocontrolnet.models.model import StableDiffusion
from videocontrolnet.models.schedules import STABLE_DIFFUSION, Schedule
from videocontrolnet.models.text import Embedding, TextEncoder
from videocontrolnet.output.store import Store

META = torch.device("meta")


def fused_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """CUDA's memory-efficient kernel. Left alone, the meta device would hold every score."""
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, None, True)[0]


def weightless_job(settings: Settings, dtype: torch.dtype) -> tuple[Job, list[Tensor]]:
    """A job on SD 1.5 with no data in any tensor, and the model's weights."""
    parts = {
        name: network.requires_grad_(False).eval() for name, network in empty_networks(ARCHITECTURES["sd15"]).items()
    }
    weights = [weight for network in parts.values() for weight in torch.nn.Module.to(network, dtype).parameters()]
    controls = [(ModelSettings().control[0], ControlNet(parts["controlnet"]))]
    networks = ControlledUNet(parts["unet"], controls, META, dtype)
    codecs = [Autoencoder(parts[name], dtype) for name in ("vae", "tiny_vae")]
    text = TextEncoder([], [parts["text_encoder"]])
    model = StableDiffusion(ModelSettings(), Habits(), networks, text, Schedule(STABLE_DIFFUSION), codecs, None)
    job = Job(generate_shot("orbit", 1, settings.size), model, settings, Store(Path()))
    prompts = Embedding(torch.empty(2, 77, 768, dtype=dtype, device=META), None)
    job.painter.denoiser = GuidedDenoiser(networks, prompts, 7.5, "epsilon")
    return job, weights


def count(settings: Settings, dtype: torch.dtype) -> dict[str, float]:
    """One frame through the method's own forward and backward passes."""
    job, weights = weightless_job(settings, dtype)
    with patch("torch.nn.functional.scaled_dot_product_attention", fused_attention), LiveTensors() as memory:
        for weight in weights:
            memory.add(weight)
        loaded = memory.live
        chain = stages(job, job.controls([0]), job.painter.steps)
        trail = forward(chain, job.painter.noise())
        image, xy = trail[-1][0].detach().requires_grad_(), pixel_grid(*job.painter.size[::-1], META)
        discrepancy(torch.empty_like(image), image, xy, xy[0] > 0).backward()
        backward(chain, trail, image.grad[None])
    return {"weights_gb": loaded / 1e9, "peak_gb": memory.peak / 1e9}


def measure(settings: Settings, args: argparse.Namespace) -> dict[str, float]:
    model = load_model(args.model, device=args.device, dtype=args.dtype)
    cuda = model.device.type == "cuda"
    clock = time.perf_counter if cuda else time.process_time
    loaded = torch.cuda.memory_allocated() if cuda else _resident_peak()
    with tempfile.TemporaryDirectory() as folder:
        job = Job(generate_shot("drift", args.frames, settings.size), model, settings, Store(Path(folder)))
        began = clock()
        written = sum(1 for _ in noise_opt.frames(job, range(args.frames)))
        result = {"frames": written, "seconds_a_frame": (clock() - began) / written, "loaded_gb": loaded / 1e9}
        result["disk_gb"] = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e9
    if cuda:
        result["reserved_gb"] = torch.cuda.max_memory_reserved() / 1e9
    return result | {"peak_gb": (torch.cuda.max_memory_allocated() if cuda else _resident_peak()) / 1e9}


def _resident_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="measure a real run here, in place of counting")
    parser.add_argument("--model", default="sd15")
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"))
    parser.add_argument("--size", default="512x512")
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--window", type=int)
    args = parser.parse_args()
    settings = Settings(method="noise-opt", epochs=1, size=args.size, steps=args.steps, window=args.window)
    result = measure(settings, args) if args.device else count(settings, getattr(torch, args.dtype or "float16"))
    print(json.dumps({name: round(value, 4) for name, value in result.items()}))


if __name__ == "__main__":
    main()
