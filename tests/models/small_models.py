"""Small models of the real classes, and the same pictures from us and from diffusers' pipelines."""

import json
import shutil
from dataclasses import replace

import diffusers
import torch

from benchmarks.architectures import Architecture, clip_config, vae_config
from videocontrolnet.diffusion.sampler import denoise, keyed_noise

PROMPT = "a brick house"
STEPS = 2
SIZE = (40, 56)  # 5 x 7 cells, which the UNet's stride does not divide
UNET = {
    "sample_size": 8,
    "block_out_channels": (32, 64),
    "layers_per_block": 1,
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    "cross_attention_dim": 32,
}
SD15 = Architecture(
    unet=UNET,
    vae=vae_config(32, 32, 32, 32),
    text_encoders=(clip_config(32, 2, "quick_gelu"),),
    control_embedding=(4, 8, 8, 16),
    tiny_vae={f"{half}_block_out_channels": (8,) * 4 for half in ("encoder", "decoder")}
    | {f"num_{half}_blocks": (1,) * 4 for half in ("encoder", "decoder")},
    tokens=514,
)
SDXL = replace(
    SD15,
    unet=UNET
    | {
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
        "attention_head_dim": (1, 1),
        "cross_attention_dim": 80,
        "transformer_layers_per_block": (1, 2),
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 6 * 256 + 48,
    },
    vae=vae_config(32, 32, 32, 32, scaling_factor=0.13025),
    text_encoders=(clip_config(32, 2, "quick_gelu"), clip_config(48, 2, "gelu")),
)
SMALL = {"sd15": SD15, "sdxl": SDXL}


def control(kind="depth", batch=1, size=SIZE):
    """Blocks of black and white."""
    coarse = keyed_noise((batch, 3, size[0] // 4, size[1] // 4), 0, kind)
    return torch.nn.functional.interpolate((coarse > 0).float(), size)


def noise(batch=1, channels=4, cell=8):
    return keyed_noise((batch, channels, SIZE[0] // cell, SIZE[1] // cell), 0, "noise")


def controls_of(model, batch=1):
    return {kind: control(kind, batch).to(model.device) for kind, _ in model.settings.control}


@torch.no_grad()
def ours(model, prompt=PROMPT, negative="", guidance=7.5, steps=STEPS):
    predict = model.denoiser(prompt, negative, guidance).bind(controls_of(model))
    start = noise(1, model.codec.channels, model.codec.cell).to(model.device)
    return model.codec.decode(denoise(predict, start, model.schedule(steps), 0)).clamp(0, 1)


def pipeline(folder, kind=None, **parts):
    loaded = (kind or diffusers.DiffusionPipeline).from_pretrained(folder, dtype=torch.float32, **parts)
    loaded.set_progress_bar_config(disable=True)
    return loaded


def theirs(pipe, **options):
    defaults = {"prompt": PROMPT, "guidance_scale": 7.5, "num_inference_steps": STEPS, "output_type": "pt"}
    defaults |= {} if "control_image" in options else {"image": control()}
    return pipe(
        **defaults | {"latents": noise(1, pipe.unet.config.in_channels, pipe.vae_scale_factor)} | options
    ).images


def assert_same(a, b):
    assert a.std() > 0.01
    torch.testing.assert_close(a, b, atol=1e-4, rtol=0)


def assert_differs(a, b):
    assert (a - b).abs().max() > 1e-3


def copy_of(folder, tmp_path, name="model"):
    return shutil.copytree(folder, tmp_path / name)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
