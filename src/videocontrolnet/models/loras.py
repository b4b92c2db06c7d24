"""LoRAs, folded into the weights so that they cost nothing while sampling.

diffusers' loader passes over layers whose names it does not know. Here every tensor is used or the file is refused.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from diffusers.loaders.single_file_utils import DIFFUSERS_TO_LDM_MAPPING
from safetensors import safe_open
from torch import Tensor

from videocontrolnet.models.presets import family_of
from videocontrolnet.models.sources import Source
from videocontrolnet.models.weights import Config, Network, Weights, read_weights

ROLES = {  # the endings of a tensor's name, in kohya's, peft's and diffusers' older formats
    "down": r"[._]lora(_A|_down|\.down|_linear_layer\.down)(\.default)?\.weight",
    "up": r"[._]lora(_B|_up|\.up|_linear_layer\.up)(\.default)?\.weight",
    "alpha": r"\.alpha",
    "magnitude": r"\.(dora_scale|lora_magnitude_vector(\.weight)?)",
}
SPELLINGS = [  # from any format's name for a layer, with underscores for dots, to ours
    (r"^lora_|^base_model_model_|text_model_|processor_", ""),
    (r"^(text_encoder_2|te2)_", "1 "),
    (r"^(text_encoder|te1?)_", "0 "),
    (r"^unet_", ""),
    (r"self_attn_to_(\w+)", r"self_attn_\1_proj"),
    (r"to_out$", "to_out_0"),
]
ORIGINAL_RESNET = {
    "conv1": "in_layers.2",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}


def fuse_lora(source: Source, weight: float, unet: Network, text_encoders: Sequence[Network]) -> None:
    """Add `weight` times a LoRA, LoCon or DoRA to the UNet and the text encoders."""
    file = source.file or source.first(["pytorch_lora_weights.safetensors"]) or source.single_file()
    adapters = _adapters(read_weights(source, file), source)
    layers, header = _layers(unet, text_encoders), _header(source, file)
    targets = {layers.get(_spelt(name)): name for name in adapters}  # a layer that is listed by two names counts once
    for layer, name in targets.items():
        parts = adapters[name]
        down, up = parts["down"].flatten(1), parts["up"].flatten(1)
        if layer is None or (len(up), down.shape[1], up.shape[1]) != (*layer.weight.flatten(1).shape, len(down)):
            family = family_of(unet.config).name
            raise source.error(f"it is not a LoRA for this {family} model, which has no layer like its {name}")
        scale = float(parts["alpha"]) / len(down) if "alpha" in parts else _scale(header, name, len(down))
        base = layer.weight.float()
        adapted = base + scale * (up.float() @ down.float()).view(base.shape)
        if "magnitude" in parts:
            adapted = _with_magnitude(adapted, parts["magnitude"].float())
        layer.weight.data = base.lerp(adapted, weight).to(layer.weight.dtype)


def _adapters(weights: Weights, source: Source) -> dict[str, Weights]:
    """Each layer's tensors, by their roles."""
    adapters: dict[str, Weights] = defaultdict(dict)
    for key, tensor in weights.items():
        for role, ending in ROLES.items():
            if found := re.fullmatch(f"(.+){ending}", key):
                adapters[found[1]][role] = tensor
                break
        else:
            raise source.error(f"it is not a LoRA, or is a kind that is not supported, such as LoHa or LoKr ({key})")
    if not adapters or not all({"down", "up"} <= parts.keys() for parts in adapters.values()):
        raise source.error("it is not a LoRA, or lacks some of its matrices")
    return adapters


def _spelt(name: str) -> str:
    name = name.replace(".", "_")
    for pattern, replacement in SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def _layers(unet: Network, text_encoders: Sequence[Network]) -> dict[str, Any]:
    """The layers with weights, under each name that a LoRA may know them by."""
    owners = {"unet": unet, **dict(zip(("text_encoder", "text_encoder_2"), text_encoders, strict=False))}
    layers: dict[str, Any] = {}
    for prefix, network in owners.items():
        for name, layer in network.named_modules():
            if hasattr(layer, "weight"):
                names = (name, _original_name(name, unet)) if network is unet else (name,)
                layers |= {_spelt(f"{prefix}.{each}"): layer for each in names}
    return layers


def _original_name(name: str, unet: Network) -> str:
    """A UNet layer's name in the original layout, by which most LoRAs for SDXL go."""
    found = re.fullmatch(r"(down|mid|up)_block(?:s\.(\d+))?\.(\w+)\.(\d+)\.(.+)", name)
    if not found:
        outer = DIFFUSERS_TO_LDM_MAPPING["unet"]
        return (outer["layers"] | outer["addition_embed_type"]).get(f"{name}.weight", name).removesuffix(".weight")
    side, level, kind, index, rest = found[1], int(found[2] or 0), found[3], int(found[4]), found[5]
    stride, slot = len(unet.up_blocks[0].resnets), int(kind == "attentions")
    if kind == "downsamplers":
        return f"input_blocks.{(level + 1) * stride}.0.op"
    if kind == "upsamplers":
        return f"output_blocks.{(level + 1) * stride - 1}.{1 + hasattr(unet.up_blocks[level], 'attentions')}.conv"
    block = {
        "down": f"input_blocks.{level * stride + index + 1}.{slot}",
        "mid": f"middle_block.{2 * index + slot}",
        "up": f"output_blocks.{level * stride + index}.{slot}",
    }[side]
    return f"{block}.{ORIGINAL_RESNET.get(rest, rest)}"


def _header(source: Source, file: str) -> Config:
    """The peft settings that diffusers' trainers save with a LoRA, under keys such as `unet.lora_alpha`."""
    if not file.endswith(".safetensors"):
        return {}
    with safe_open(source.fetch(file), "pt") as opened:
        return json.loads((opened.metadata() or {}).get("lora_adapter_metadata", "{}"))


def _scale(header: Config, name: str, rank: int) -> float:
    settings = {key.removeprefix(f"{name.partition('.')[0]}."): value for key, value in header.items()}
    special = (alpha for ending, alpha in (settings.get("alpha_pattern") or {}).items() if name.endswith(ending))
    return next(special, settings.get("lora_alpha", rank)) / (rank**0.5 if settings.get("use_rslora") else rank)


def _with_magnitude(weight: Tensor, magnitude: Tensor) -> Tensor:
    """DoRA (Liu et al. 2024, Eq. 5). Trainers keep a magnitude either for each output or for each input."""
    axis = 0 if magnitude.numel() == len(weight) and len(magnitude) > 1 else 1
    lengths = weight.square().sum([other for other in range(weight.ndim) if other != axis], keepdim=True).sqrt()
    return weight * magnitude.view(lengths.shape) / lengths
