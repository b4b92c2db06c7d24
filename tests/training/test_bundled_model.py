"""The committed weights, through diffusers' own pipeline."""

from pathlib import Path

import pytest
import torch
from diffusers import AutoencoderTiny, StableDiffusionControlNetPipeline

import videocontrolnet
from videocontrolnet.geometry import controls
from videocontrolnet.scenes import generate_shot

FOLDER = Path(videocontrolnet.__file__).parent / "models" / "mini"
SHOT = generate_shot("demo", 1, (128, 72))
SKY, GROUND = SHOT.object_index(0) == 0, SHOT.object_index(0) == 1
CONTROLS = {
    "depth": lambda: controls.depth_image(SHOT.depth(0), *controls.inverse_depth_range(SHOT.depth(0))),
    "normal": lambda: controls.normal_image(SHOT.normal(0)),
    "outline": lambda: controls.outline_image(SHOT.depth(0), SHOT.normal(0)),
}


@pytest.fixture(scope="module")
def pipeline():
    return StableDiffusionControlNetPipeline.from_pretrained(FOLDER)


def draw(pipeline, prompt, control="depth"):
    options = {"num_inference_steps": 5, "guidance_scale": 2, "generator": torch.Generator().manual_seed(0)}
    return pipeline(prompt, image=CONTROLS[control]()[None], output_type="pt", **options).images[0]


def test_the_folder_is_under_20_megabytes():
    assert sum(file.stat().st_size for file in FOLDER.rglob("*") if file.is_file()) < 20_000_000


@pytest.mark.parametrize("control", CONTROLS)
def test_prompted_colours_land_where_the_control_puts_them(pipeline, control):
    strongest = draw(pipeline, "red brick, grass, blue sky", control).argmax(0)
    for channel, region in enumerate([~SKY & ~GROUND, GROUND, SKY]):
        assert (strongest[region] == channel).float().mean() > 0.7


@torch.no_grad()
def test_the_tiny_autoencoder_shares_the_full_ones_latents(pipeline):
    tiny, picture = AutoencoderTiny.from_pretrained(FOLDER / "tiny_vae"), draw(pipeline, "wood, sand, sunset")[None]
    by_tiny = tiny.decode(pipeline.vae.encode(picture * 2 - 1).latent_dist.mode()).sample
    by_full = pipeline.vae.decode(tiny.encode(picture * 2 - 1).latents).sample
    for made in (by_tiny, by_full):
        assert ((made + 1) / 2 - picture).abs().mean() < 0.03
