"""ControlNets, split so that a control image is embedded once and not at every step."""

from typing import Any

import torch
from diffusers import ControlNetUnionModel
from torch import Tensor, nn

from videocontrolnet.models.weights import Network

UNION_MODES = {"depth": 1, "canny": 3, "normal": 4}


class ControlNet(nn.Module):
    """A plain or a union ControlNet."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.embedding = network.controlnet_cond_embedding
        self.reversed_channels = network.config.controlnet_conditioning_channel_order == "bgr"
        self.union = isinstance(network, ControlNetUnionModel)
        network.controlnet_cond_embedding = nn.Identity()
        network.register_to_config(controlnet_conditioning_channel_order="rgb")
        if self.union:
            network.transformer_layes = nn.ModuleList(map(_EachAlone, network.transformer_layes))

    def hint(self, images: Tensor) -> Tensor:
        """[B,C,h,w] what the network adds to its first layer for these control images."""
        return self.embedding(images.flip(1) if self.reversed_channels else images)

    def forward(
        self, latents: Tensor, timestep: Tensor, hint: Tensor, kind: str, weight: float, **text: Any
    ) -> list[Tensor]:
        """The residuals for each of the UNet's skip connections and, last, for its middle block."""
        control: dict[str, Any] = {"controlnet_cond": hint}
        if self.union:
            mode, modes = UNION_MODES[kind], torch.arange(self.network.config.num_control_type, device=hint.device)
            chosen = (modes == mode).to(hint.dtype).repeat(len(hint), 1)
            control = {"controlnet_cond": [hint], "control_type": chosen, "control_type_idx": [mode]}
        down, middle = self.network(latents, timestep, **text, **control, conditioning_scale=weight, return_dict=False)
        return [*down, middle]


class _EachAlone(nn.Module):
    """The union network's fusing layer attends across the batch. This gives each picture what it would get alone."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        return self.layer(features.flatten(0, 1)[None]).view_as(features)
