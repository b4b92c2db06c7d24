"""Write the trained networks as a diffusers pipeline folder, in float16."""

import json
from pathlib import Path

import torch
from diffusers import AutoencoderKL, AutoencoderTiny, StableDiffusionControlNetPipeline
from transformers import CLIPTokenizer

from training.examples import vocabulary_of
from training.networks import Denoiser, new_autoencoder, new_scheduler, new_tiny_autoencoder
from training.plan import Plan
from training.vocabulary import POSITIONS, Vocabulary


def new_tokenizer(vocabulary: Vocabulary) -> CLIPTokenizer:
    return CLIPTokenizer(vocab=vocabulary.ids, merges=vocabulary.merges, model_max_length=POSITIONS)


def export(plan: Plan) -> None:
    vocabulary = vocabulary_of(plan.textures)
    networks = {"autoencoder": new_autoencoder(), "tiny": new_tiny_autoencoder(), "denoiser": Denoiser(vocabulary)}
    for stage, network in networks.items():
        network.load_state_dict(torch.load(plan.weights(stage), "cpu", weights_only=True))
    write_pipeline(plan.output, vocabulary, *networks.values())


def write_pipeline(
    folder: Path, vocabulary: Vocabulary, vae: AutoencoderKL, tiny: AutoencoderTiny, denoiser: Denoiser
) -> None:
    StableDiffusionControlNetPipeline(
        vae=vae.half(),
        text_encoder=denoiser.text_encoder,  # float32: transformers loads as stored, and diffusers as float32
        tokenizer=new_tokenizer(vocabulary),
        unet=denoiser.unet.half(),
        controlnet=denoiser.controlnet.half(),
        scheduler=new_scheduler(),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
    tiny.half().save_pretrained(folder / "tiny_vae")
    # diffusers saves this derived key, and then warns about it on every load.
    config = {key: value for key, value in json.loads(tiny.to_json_string()).items() if key != "block_out_channels"}
    for name, content in (("tiny_vae/config.json", config), ("vocabulary.json", {"words": vocabulary.words})):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
