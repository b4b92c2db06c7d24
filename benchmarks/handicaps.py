"""Ways to make a model less obliging, as real Stable Diffusion is beside the bundled one."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import torch
import torch.nn.functional as F

from videocontrolnet.diffusion.protocols import Habits


def displaced(model, cells=(2.5, 2.0)):
    """Its outlines miss the control's by this many latent cells, and its preset has a real model's band."""
    right, down = (round(share * model.codec.cell) for share in cells)

    def moved(image):
        return F.pad(image, (right, 0, down, 0), mode="replicate")[..., :-down, :-right]

    def denoiser(*prompts):
        bind = model.denoiser(*prompts).bind
        return SimpleNamespace(bind=lambda controls, *rest: bind({k: moved(v) for k, v in controls.items()}, *rest))

    return _changed(model, denoiser=denoiser, habits=replace(model.habits, band=Habits.band))


def biased(model, gain=(1.1, 0.95, 0.85), lift=(0.05, 0.0, -0.03)):
    """Its fast codec decodes with a colour cast."""
    fast, (gain, lift) = model.fast_codec, torch.tensor([gain, lift], device=model.device)[..., None, None]
    codec = SimpleNamespace(
        cell=fast.cell, channels=fast.channels, encode=fast.encode, decode=lambda x: fast.decode(x) * gain + lift
    )
    return _changed(model, fast_codec=codec)


def _changed(model, **attributes):
    changed = copy.copy(model)
    vars(changed).update(attributes)
    return changed


HANDICAPS = {
    "none": lambda model: model,
    "displaced": displaced,
    "biased": biased,
    "guidance": lambda model: _changed(model, habits=replace(model.habits, guidance=12)),
    "four-steps": lambda model: _changed(model, habits=replace(model.habits, steps=4)),
}
