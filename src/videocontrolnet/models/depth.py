"""Depth Anything V2: a picture's relative inverse depth."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from videocontrolnet.errors import ModelError
from videocontrolnet.geometry.warping import resize
from videocontrolnet.models.devices import choose_device
from videocontrolnet.models.sources import locate

SHORT_SIDE = 518  # pixels, as it was trained
MAX_ASPECT = 3
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
REMEDY = "Use --control canny, which needs no depth, or give --depth-model PATH for a local copy of Depth Anything V2."


def load_depth_estimator(name: str, device: torch.device | str | None = None) -> Callable[[Tensor], Tensor]:
    """From a picture [3,H,W] to inverse depth [h,w] on the CPU, no larger than the picture, with 0 on sky."""
    place = choose_device(None if device is None else str(device))
    network = _load(name).to(place).eval()
    patch, metric = network.config.patch_size, network.config.depth_estimation_type == "metric"
    short_side = min(SHORT_SIDE, network.config.backbone_config.image_size)
    mean, deviation = (torch.tensor(values, device=place)[:, None, None] for values in (MEAN, DEVIATION))

    @torch.no_grad()
    def estimate(picture: Tensor) -> Tensor:
        height, width = picture.shape[1:]
        scale = short_side / max(min(height, width), max(height, width) / MAX_ASPECT)
        size = (max(2, round(width * scale / patch)) * patch, max(2, round(height * scale / patch)) * patch)
        pixels = (resize(picture.to(place), size).clamp(0, 1) - mean) / deviation
        values = network(pixel_values=pixels[None]).predicted_depth[0]
        near = 1 / values.clamp(min=1e-3) if metric else values
        near = (resize(near, (width, height), "bilinear") if scale > 1 else near).cpu()
        if not near.isfinite().all():
            raise ModelError(f"{name} gave depth that is not finite. {REMEDY}")
        return near

    return estimate


def _load(name: str) -> Any:
    try:
        source = locate(name, "--depth-model")
        if source.read_json("config.json").get("model_type") != "depth_anything":
            raise source.error("it is not a Depth Anything model in the layout of transformers")
        folder = source.fetch("model.safetensors").parent
    except ModelError as error:
        cause = str(error).rpartition(" Give --depth-model")[0] or error
        raise ModelError(f"The shot has no depth, so it must be estimated. {cause} {REMEDY}") from error

    from safetensors import SafetensorError
    from transformers import DepthAnythingForDepthEstimation

    from videocontrolnet.models.weights import quiet

    try:
        with quiet():
            network, report = DepthAnythingForDepthEstimation.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"Cannot load {name}: {str(error).splitlines()[0].rstrip('.')}. {REMEDY}") from error
    if report["missing_keys"]:
        raise ModelError(f"Cannot load {name}: it lacks {len(report['missing_keys'])} of its weights. {REMEDY}")
    return network
