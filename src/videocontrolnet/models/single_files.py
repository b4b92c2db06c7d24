"""Networks from one file of weights, with no config beside it.

diffusers renames the tensors. Their shapes then give the configs, which diffusers would download.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from diffusers.loaders import single_file_utils as ldm

from videocontrolnet.errors import ModelError
from videocontrolnet.models.checkpoints import LAYOUTS, Checkpoint, Part
from videocontrolnet.models.presets import SD15, SDXL, Family, family_of
from videocontrolnet.models.schedules import STABLE_DIFFUSION
from videocontrolnet.models.sources import Source, locate
from videocontrolnet.models.text import load_tokenizer
from videocontrolnet.models.weights import Config, Weights, quiet, read_weights

HEAD_WIDTH = 64  # in CLIP, and in SDXL's UNet
SD15_HEADS = 8
SIZE_WIDTH = 256  # of each of SDXL's size embeddings
SCALING = {SD15.name: 0.18215, SDXL.name: 0.13025}
CLIP = {SD15.name: "cond_stage_model.transformer.", SDXL.name: "conditioner.embedders.0.transformer."}
OPEN_CLIP = "conditioner.embedders.1.model."


def read_checkpoint(source: Source) -> Checkpoint:
    """A whole model in the original layout, as A1111 and ComfyUI load it."""
    weights = read_weights(source, source.single_file())
    family = SDXL if any(key.startswith(OPEN_CLIP) for key in weights) else SD15
    prefixes = {
        "UNet": "model.diffusion_model.input_blocks.",
        "text encoder": CLIP[family.name],
        "VAE": "first_stage_model.",
    }
    for part, prefix in prefixes.items():
        if not _under(prefix, weights):
            raise source.error(
                f"it has no {part} of SD 1.5 or SDXL base; it may be a LoRA, a ControlNet or another model"
            )
    if "edm_mean" in weights or "edm_vpred.sigma_max" in weights:
        raise source.error(f"it was trained with EDM noise levels, and {LAYOUTS}")
    with _understanding(source, "a checkpoint of SD 1.5 or SDXL base"):
        encoders = [_text_encoder(source, _under(CLIP[family.name], weights), "quick_gelu")]
        if family is SDXL:
            encoders.append(_text_encoder(source, _open_clip(weights), "gelu"))
        unet, vae = _unet(source, weights, family), _vae(source, weights, family)
    scheduler: Config = dict(STABLE_DIFFUSION)
    if "v_pred" in weights:
        scheduler["prediction_type"] = "v_prediction"
    if "ztsnr" in weights:
        scheduler |= {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
    return Checkpoint(unet, vae, encoders, _tokenizers(source, family), scheduler)


def read_controlnet(source: Source, unet: Config) -> Part:
    """A ControlNet in the original layout or diffusers'. What its shapes cannot tell is taken from the UNet."""
    weights = read_weights(source, source.single_file())
    with _understanding(source, "a full ControlNet (Control-LoRAs and T2I adapters are not supported)"):
        if "time_embedding.linear_1.weight" not in weights:
            weights = _under("control_model.", weights) or weights
            weights = ldm.convert_controlnet_checkpoint(weights, _ldm_layout(weights)) | _size_embedding(weights)
        config = _encoder_half(weights)
        blocks = _count(r"controlnet_cond_embedding\.blocks\.(\d+)", weights)
        config["conditioning_embedding_out_channels"] = [
            len(weights[f"controlnet_cond_embedding.{name}.weight"])
            for name in ("conv_in", *(f"blocks.{index}" for index in range(1, blocks, 2)))
        ]
        config["conditioning_channels"] = weights["controlnet_cond_embedding.conv_in.weight"].shape[1]
    config |= {key: unet[key] for key in ("attention_head_dim", "norm_num_groups") if key in unet}
    config.setdefault("cross_attention_dim", unet.get("cross_attention_dim"))
    if "task_embedding" in weights:
        modes, width = weights["task_embedding"].shape
        config |= {"num_control_type": modes, "num_trans_channel": width, "num_proj_channel": width}
    if family_of(config) is SDXL:
        config["addition_time_embed_dim"] = unet.get("addition_time_embed_dim")
    return Part(source, config, weights)


@contextmanager
def _understanding(source: Source, expected: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise source.error(f"it is not {expected}") from error


def _under(prefix: str, weights: Weights) -> Weights:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def _count(pattern: str, weights: Weights) -> int:
    """How many numbered modules match a pattern whose one group is the number."""
    return len({found[1] for key in weights if (found := re.match(pattern, key))})


def _ldm_layout(weights: Weights) -> Config:
    downsamplers = [int(found[1]) for key in weights if (found := re.match(r"input_blocks\.(\d+)\.0\.op", key))]
    return {"layers_per_block": min(downsamplers) - 1}


def _size_embedding(weights: Weights) -> Weights:
    """SDXL's embedding of the pooled text and sizes, which diffusers' conversion of a ControlNet leaves out."""
    names = ldm.DIFFUSERS_TO_LDM_MAPPING["unet"]["addition_embed_type"]
    return {new: weights[old] for new, old in names.items() if old in weights}


def _encoder_half(weights: Weights) -> Config:
    """The part of the config that a UNet and its ControlNets share."""
    levels = range(_count(r"down_blocks\.(\d+)", weights))
    depths = [_count(rf"down_blocks\.{level}\.attentions\.0\.transformer_blocks\.(\d+)", weights) for level in levels]
    config: Config = {
        "in_channels": weights["conv_in.weight"].shape[1],
        "block_out_channels": [len(weights[f"down_blocks.{level}.resnets.0.conv1.weight"]) for level in levels],
        "down_block_types": ["CrossAttnDownBlock2D" if depth else "DownBlock2D" for depth in depths],
        "layers_per_block": _count(r"down_blocks\.0\.resnets\.(\d+)", weights),
        "transformer_layers_per_block": [max(1, depth) for depth in depths],
    }
    if middle := _under("mid_block.attentions.0.", weights):
        config["cross_attention_dim"] = middle["transformer_blocks.0.attn2.to_k.weight"].shape[1]
        config["use_linear_projection"] = middle["proj_in.weight"].ndim == 2
    else:
        config["mid_block_type"] = "UNetMidBlock2D"
    if "add_embedding.linear_1.weight" in weights:
        config["addition_embed_type"] = "text_time"
        config["projection_class_embeddings_input_dim"] = weights["add_embedding.linear_1.weight"].shape[1]
    return config


def _unet(source: Source, checkpoint: Weights, family: Family) -> Part:
    original = _under("model.diffusion_model.", checkpoint)
    weights = ldm.convert_ldm_unet_checkpoint(checkpoint, _ldm_layout(original)) | _size_embedding(original)
    config = _encoder_half(weights)
    config["out_channels"] = len(weights["conv_out.weight"])
    config["up_block_types"] = [name.replace("Down", "Up") for name in reversed(config["down_block_types"])]
    config |= {"sample_size": 64, "attention_head_dim": SD15_HEADS}
    if family is SDXL:
        heads = [max(1, width // HEAD_WIDTH) for width in config["block_out_channels"]]
        config |= {"sample_size": 128, "attention_head_dim": heads, "addition_time_embed_dim": SIZE_WIDTH}
    return Part(source, config, weights)


def _vae(source: Source, checkpoint: Weights, family: Family) -> Part:
    original = _under("first_stage_model.", checkpoint)
    levels = range(_count(r"encoder\.down\.(\d+)", original))
    config = {
        "block_out_channels": [len(original[f"encoder.down.{level}.block.0.conv1.weight"]) for level in levels],
        "down_block_types": ["DownEncoderBlock2D"] * len(levels),
        "up_block_types": ["UpDecoderBlock2D"] * len(levels),
        "layers_per_block": _count(r"encoder\.down\.0\.block\.(\d+)", original),
        "latent_channels": len(original["post_quant_conv.weight"]),
        "scaling_factor": SCALING[family.name],
    }
    return Part(source, config, ldm.convert_ldm_vae_checkpoint(original, config))


def _open_clip(checkpoint: Weights) -> Weights:
    """SDXL's second encoder. Some tools save its projection transposed, under another name."""
    original = _under(OPEN_CLIP, checkpoint)
    if "text_projection" not in original:
        original["text_projection"] = original["text_projection.weight"].T
    return ldm.convert_open_clip_checkpoint(None, original, prefix="")


def _text_encoder(source: Source, weights: Weights, activation: str) -> Part:
    weights = {key.removeprefix("text_model."): value for key, value in weights.items()}
    tokens, width = weights["embeddings.token_embedding.weight"].shape
    config = {
        "vocab_size": tokens,
        "hidden_size": width,
        "intermediate_size": len(weights["encoder.layers.0.mlp.fc1.weight"]),
        "num_hidden_layers": _count(r"encoder\.layers\.(\d+)", weights),
        "num_attention_heads": max(1, width // HEAD_WIDTH),
        "max_position_embeddings": len(weights["embeddings.position_embedding.weight"]),
        "hidden_act": activation,
        "projection_dim": len(weights.get("text_projection.weight", range(width))),
        "bos_token_id": tokens - 2,
        "eos_token_id": tokens - 1,
    }
    return Part(source, config, weights)


def _tokenizers(source: Source, family: Family) -> list[Any]:
    """CLIP's, which no single file holds: from a folder beside the file, or else the family's base model."""
    folder = source / "tokenizer"
    if not folder.first(("tokenizer.json", "vocab.json")):
        try:
            folder = locate(family.base, source.flag) / "tokenizer"
        except ModelError as error:
            raise source.error(
                f"a single file holds no tokenizer, and that of {family.base} (2 MB) could not be downloaded; "
                "connect once, or put any Stable Diffusion model's tokenizer folder beside the file"
            ) from error
    return [load_tokenizer(folder, pad_token=pad) for pad in ("<|endoftext|>", "!")[: 2 if family is SDXL else 1]]
