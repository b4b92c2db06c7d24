"""Stable Diffusion and ControlNet behind the `Model` protocol. The only package that imports diffusers."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from videocontrolnet.settings import ModelSettings

if TYPE_CHECKING:
    from videocontrolnet.diffusion.protocols import Model


def load_model(model: str | ModelSettings = "sd15", **overrides: Any) -> "Model":
    """Load a preset, a diffusers folder, a checkpoint file or a hub id. `overrides` are fields of `ModelSettings`."""
    from videocontrolnet.models.presets import PRESETS
    from videocontrolnet.models.sources import locate

    settings = model if isinstance(model, ModelSettings) else ModelSettings(model=str(model))
    settings = replace(settings, **overrides) if overrides else settings
    preset = PRESETS.get(settings.model)
    source = locate(preset.source if preset else settings.model, "--model")

    from videocontrolnet.models.hosted import Hosted
    from videocontrolnet.models.loading import assemble  # takes seconds, so a missing model is refused first

    loaded = assemble(source, settings)
    return Hosted(loaded) if loaded.device.type == "mps" else loaded
