"""An autoencoder behind the `Codec` protocol, in bounded memory."""

import math
from collections.abc import Callable
from itertools import product

import torch
from diffusers import AutoencoderTiny
from torch import Tensor

from videocontrolnet.diffusion.tiles import blend, cover, crop
from videocontrolnet.models.precision import in_precision
from videocontrolnet.models.weights import Network

WHOLE_PIXELS = 1280 * 1024  # larger pictures go through in tiles
SLICE_PIXELS = 2 * 512 * 512  # of a batch, at once
TINY_SAVING = 4  # a tiny autoencoder takes this many times the pixels in the same memory


class Autoencoder:
    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        config = network.config
        self.network, self.dtype = network, dtype
        self.tiny = isinstance(network, AutoencoderTiny)
        self.cell: int = 2 ** (len(config.decoder_block_out_channels if self.tiny else config.block_out_channels) - 1)
        self.channels: int = config.latent_channels
        self.whole_pixels = WHOLE_PIXELS * (TINY_SAVING if self.tiny else 1)
        self.slice_pixels = SLICE_PIXELS * (TINY_SAVING if self.tiny else 1)

    def encode(self, images: Tensor) -> Tensor:
        mean, scale = self._normalisation(images.device)
        return (self._in_parts(self._encode, images * 2 - 1, self.cell, 1) - mean) * scale

    def decode(self, latents: Tensor) -> Tensor:
        mean, scale = self._normalisation(latents.device)
        return self._in_parts(self._decode, latents / scale + mean, 1, self.cell) / 2 + 0.5

    def use_less_memory(self) -> None:
        self.whole_pixels //= 4
        self.slice_pixels = 1

    def _encode(self, images: Tensor) -> Tensor:
        encoded = self.network.encode(images)
        return encoded.latents if self.tiny else encoded.latent_dist.mode()

    def _decode(self, latents: Tensor) -> Tensor:
        return self.network.decode(latents).sample

    def _normalisation(self, device: torch.device) -> tuple[Tensor | float, Tensor | float]:
        config = self.network.config
        if config.get("latents_mean") is None or config.get("latents_std") is None:
            return 0.0, config.scaling_factor
        mean, spread = torch.tensor([config.latents_mean, config.latents_std], device=device)[..., None, None]
        return mean, config.scaling_factor / spread

    def _in_parts(self, network: Callable[[Tensor], Tensor], batch: Tensor, cell_in: int, cell_out: int) -> Tensor:
        """The network on a few pictures or one tile at a time. A latent cell spans `cell_in` of its input."""

        def run(part: Tensor) -> Tensor:
            return in_precision(network, part, self.dtype)

        pixels = math.prod(batch.shape[-2:]) * (self.cell // cell_in) ** 2
        parts = batch.split(max(1, self.slice_pixels // pixels))
        if pixels <= self.whole_pixels:
            return torch.cat([run(part) for part in parts]).contiguous()
        side = math.isqrt(self.whole_pixels) // self.cell
        return torch.cat([_tiled(run, part, side, cell_in, cell_out) for part in parts])


def _tiled(run: Callable[[Tensor], Tensor], batch: Tensor, side: int, cell_in: int, cell_out: int) -> Tensor:
    """`run` on overlapping tiles of at most `side` cells."""
    height, width = (length // cell_in for length in batch.shape[-2:])
    boxes = product(cover(height, side, snug=True), cover(width, side, snug=True))
    return blend(((box, run(crop(batch, box, cell_in))) for box in boxes), (height, width), cell_out)
