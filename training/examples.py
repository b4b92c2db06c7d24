"""The training set: shards of renders, each render with one control image and a few captions."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from training.layouts import random_layout
from training.materials import Bank, material_phrases
from training.plan import Plan
from training.renders import dress, render
from training.skies import SKIES
from training.vocabulary import Vocabulary
from videocontrolnet.geometry import controls
from videocontrolnet.output.files import whole

CAPTIONS = 8
CONTROLS = {"depth": 50, "normal": 21, "canny": 13, "outline": 12, "none": 2}


@dataclass(frozen=True)
class Examples:
    colour: Tensor  # [N,H,W,3] uint8
    control: Tensor  # [N,H,W,3] uint8
    tokens: Tensor  # [N,CAPTIONS,POSITIONS]


def vocabulary_of(textures: Path) -> Vocabulary:
    return Vocabulary([*material_phrases(textures), *SKIES])


def write_shards(plan: Plan, worker: int, workers: int) -> None:
    """Render this worker's share of the shards that are not there yet."""
    missing = [shard for shard in plan.shards()[worker::workers] if not shard.file.exists()]
    if not missing:
        return
    bank, vocabulary = Bank(plan.textures, plan.device), vocabulary_of(plan.textures)
    for shard in missing:
        rng = Random(shard.file.stem)
        batch = min(shard.count, 16 if plan.on_gpu else 2)
        batches = [_batch(bank, vocabulary, shard.size, batch, rng, plan.device) for _ in range(shard.count // batch)]
        with whole(shard.file, durable=False) as partial:
            save_file({name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}, partial)


def read_examples(files: list[Path], device: str) -> Examples:
    shards = [load_file(file, device) for file in files]
    return Examples(**{name: torch.cat([shard[name] for shard in shards]) for name in shards[0]})


def as_float(pixels: Tensor) -> Tensor:
    """[N,H,W,3] uint8 to [N,3,H,W] in [0, 1], channels last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255


def _batch(
    bank: Bank, vocabulary: Vocabulary, size: tuple[int, int], count: int, rng: Random, device: str
) -> dict[str, Tensor]:
    scenes = [dress(random_layout(rng), bank, rng, size[0]) for _ in range(count)]
    renders = render(scenes, bank, size, rng, device)
    colour, depth, normal = renders.colour.cpu(), renders.depth.cpu(), renders.normal.cpu()
    control = [_control(*passes, rng) for passes in zip(colour, depth, normal, strict=True)]
    tokens = [[vocabulary.encode(scene.subject.caption(rng)) for _ in range(CAPTIONS)] for scene in scenes]
    return {"colour": _bytes(colour), "control": _bytes(torch.stack(control)), "tokens": torch.tensor(tokens)}


def _bytes(pictures: Tensor) -> Tensor:
    return (pictures * 255).round_().byte().permute(0, 2, 3, 1).contiguous()


def _control(colour: Tensor, depth: Tensor, normal: Tensor, rng: Random) -> Tensor:
    """One control image, made by the product's own functions. None of them tells where a texture lies but canny."""
    kind = rng.choices(list(CONTROLS), list(CONTROLS.values()))[0]
    if kind == "canny":
        return controls.canny_image(colour)
    if kind == "outline":
        return controls.outline_image(depth, normal if rng.random() < 0.85 else None)
    if kind == "none":
        return torch.zeros_like(colour)
    if kind == "normal":
        image = controls.normal_image(normal)
    else:  # a shot's range is smoothed over time, so it fits no one frame exactly
        low, high = controls.inverse_depth_range(depth)
        high *= rng.triangular(0.7, 1.6, 1)
        image = controls.depth_image(depth, min(low * rng.triangular(0, 1.2, 1), high / 2), high)
    if rng.random() < 0.25:  # as antialiased, resized or estimated passes are
        soft = functional.avg_pool2d(image, 3, stride=1, padding=1, count_include_pad=False)
        return torch.lerp(image, soft, rng.uniform(0.3, 1))
    return image
