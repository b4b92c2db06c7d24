"""DINOv2: a feature vector for each patch of a picture."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.models.depth import DEVIATION, MEAN
from videocontrolnet.models.devices import choose_device
from videocontrolnet.models.sources import locate

DINO = "facebook/dinov2-small"


def load_features(name: str = DINO) -> Callable[[Tensor], Tensor]:
    """From a picture [3,H,W] in [0, 1] to unit vectors [rows,columns,D] on the CPU."""
    device = choose_device(None)
    network = _load(name).to(device).eval()
    mean, deviation = (torch.tensor(values)[:, None, None] for values in (MEAN, DEVIATION))

    @torch.no_grad()
    def features(picture: Tensor) -> Tensor:
        tokens = network(pixel_values=((picture - mean) / deviation)[None].to(device)).last_hidden_state[0]
        patches = tokens[1:].unflatten(0, (picture.shape[1] // network.config.patch_size, -1))
        return F.normalize(patches, dim=-1).cpu()

    return features


def _load(name: str) -> Any:
    source = locate(name, "--feature-model")
    if source.read_json("config.json").get("model_type") != "dinov2":
        raise source.error("it is not a DINOv2 model in the layout of transformers")
    folder = source.fetch("model.safetensors").parent

    from safetensors import SafetensorError
    from transformers import Dinov2Model

    from videocontrolnet.models.weights import quiet

    try:
        with quiet():
            network, report = Dinov2Model.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, local_files_only=True, output_loading_info=True
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise source.error(str(error).splitlines()[0].rstrip(".")) from error
    if report["missing_keys"]:
        raise source.error(f"it lacks {len(report['missing_keys'])} of its weights")
    return network
