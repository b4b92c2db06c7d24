"""LoRAs, folded into the weights so that they cost nothing while sampling."""

import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from videocontrolnet.errors import ModelError
from videocontrolnet.models.presets import family_of
from videocontrolnet.models.sources import Source
from videocontrolnet.models.weights import Network, quiet, read_weights

logger = logging.getLogger(__name__)


def require_peft() -> None:
    if find_spec("peft") is None:
        raise ModelError("LoRAs and the fast presets need the peft package: pip install 'videocontrolnet[lora]'.")


def fuse_lora(source: Source, weight: float, unet: Network, text_encoders: Sequence[Network]) -> None:
    """Add `weight` times a LoRA, in kohya's or diffusers' format, to the UNet and the text encoders."""
    name = source.file or source.first(["pytorch_lora_weights.safetensors"]) or source.single_file()
    weights, path = read_weights(source, name), source.fetch(name)
    if any("dora_scale" in key for key in weights):
        logger.warning("%s is a DoRA; it is applied as a plain LoRA, without its magnitudes.", source.name)
    misfit = source.error(f"it is not a LoRA for this {family_of(unet.config).name} model")
    with quiet(), warnings.catch_warnings(action="ignore"):
        pipeline = _pipeline(unet, text_encoders)
        try:
            if path.suffix == ".safetensors":  # its header may hold the LoRA's alpha
                pipeline.load_lora_weights(str(path.parent), weight_name=path.name, local_files_only=True)
            else:
                pipeline.load_lora_weights(weights)
        except Exception as error:  # diffusers and peft raise many kinds on a file for another network
            raise misfit from error
        if not any(pipeline.get_list_adapters().values()):
            raise misfit
        pipeline.fuse_lora(lora_scale=weight)
        pipeline.unload_lora_weights()
    for network in (unet, *text_encoders):
        network.requires_grad_(False)


def _pipeline(unet: Network, text_encoders: Sequence[Network]) -> Any:
    """diffusers' LoRA loaders are methods of its pipelines."""
    from diffusers import StableDiffusionPipeline, StableDiffusionXLPipeline

    parts = {"unet": unet, "text_encoder": text_encoders[0], "vae": None, "tokenizer": None, "scheduler": None}
    if len(text_encoders) == 2:
        return StableDiffusionXLPipeline(
            **parts, text_encoder_2=text_encoders[1], tokenizer_2=None, add_watermarker=False
        )
    return StableDiffusionPipeline(**parts, safety_checker=None, feature_extractor=None)
