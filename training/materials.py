"""The textures folder as a bank of mip-mapped swatches.

Albedo maps are flat and often dull, and at 256x144 nobody could name them. So each is split into a mean colour, which
is pulled towards what people expect of the material, and a pattern, whose contrast is raised.
"""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

SIDE, LEVELS = 256, 7
GAMMA = 2.2
Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Material:
    as_object: float = 1  # how often it is chosen
    as_ground: float = 1
    colour: Colour | None = None  # sRGB of 255
    pull: float = 0.6  # from a file's own mean towards that colour
    contrast: float = 0.35  # the least standard deviation of log luminance
    tile: float = 200  # pixels that one tile should cover on screen
    regular: bool = False  # has courses or joints, which must stay straight and of one size


MATERIALS = {
    "asphalt": Material(0.25, 1.5, (88, 88, 92), contrast=0.25, tile=230),
    "bark": Material(1.2, 0.15, (122, 92, 66), contrast=0.5, tile=220),
    "brick": Material(4.5, 0.5, (165, 105, 80), pull=0.35, contrast=0.4, tile=85, regular=True),
    "concrete": Material(1.2, 0.7, (160, 158, 152), pull=0.85, contrast=0.22),
    "fabric": Material(0.9, 0.25, tile=125, regular=True),
    "grass": Material(0.3, 4, (84, 136, 44), pull=0.85, contrast=0.5, tile=280),
    "ground": Material(0.25, 1.3, (130, 98, 68), contrast=0.45, tile=240),
    "marble": Material(1.1, 0.5, contrast=0.25),
    "moss": Material(0.9, 0.7, (84, 110, 36), contrast=0.45),
    "paving": Material(0.3, 2.2, (150, 142, 132), pull=0.5, contrast=0.38, tile=130, regular=True),
    "rust": Material(1.2, 0.2, (165, 105, 70), pull=0.7, tile=220),
    "sand": Material(0.35, 1.8, (214, 184, 132), pull=0.85, contrast=0.17, tile=260),
    "snow": Material(0.4, 1.6, (222, 228, 240), pull=0.95, contrast=0.13),
    "stone": Material(2.2, 0.7, (138, 134, 128), contrast=0.42),
    "wood": Material(2.4, 0.6, (168, 114, 62), pull=0.8, contrast=0.27, tile=130, regular=True),
}
TILES = {"Bricks019": 62, "Bricks032": 220, "Bricks040": 100, "Bricks066": 72, "PavingStones002": 85, "Tiles049": 180}
"""Files whose courses are much finer or coarser than their material's."""
RED_BRICKS = (
    ((172, 78, 54), (205, 192, 172)),
    ((142, 66, 54), (180, 170, 158)),
    ((190, 108, 66), (214, 204, 184)),
    ((160, 88, 70), (196, 186, 174)),
    ((182, 90, 62), (84, 70, 62)),
)
"""Brick and mortar."""


@dataclass(frozen=True)
class Swatch:
    layer: int  # in the bank
    phrase: str
    colour: Colour  # the linear mean
    tile: float
    regular: bool
    weight: float


def material_files(textures: Path) -> dict[str, list[Path]]:
    """Each folder of pictures is a material, named by the folder. Skies are drawn, so `sky` is left out."""
    found: dict[str, list[Path]] = {}
    for file in sorted(textures.glob("[!.]*/[!.]*")):
        if file.suffix.lower() in {".jpg", ".jpeg", ".png"} and file.parent.name != "sky":
            found.setdefault(file.parent.name.lower(), []).append(file)
    return found


def material_phrases(textures: Path) -> list[str]:
    names = list(material_files(textures))
    return [*names, "red brick"] if "brick" in names else names


class Bank:
    """Every swatch's pattern, with a mean of 1, at every mip level, in one volume for trilinear look-up."""

    def __init__(self, textures: Path, device: torch.device | str) -> None:
        self.swatches: dict[str, list[Swatch]] = {}
        self._patterns: list[Tensor] = []
        for name, files in material_files(textures).items():
            for file in files:
                self._add_file(name, file)
        stack = torch.stack(self._patterns).to(device)
        levels = [_mip(stack, level) for level in range(LEVELS)]
        self._volume = torch.stack(levels, 1).flatten(0, 1).transpose(0, 1).contiguous()[None]

    def choose_material(self, rng: Random, ground: bool) -> str:
        materials = [MATERIALS.get(name, Material()) for name in self.swatches]
        return rng.choices(list(self.swatches), [m.as_ground if ground else m.as_object for m in materials])[0]

    def choose_swatch(self, rng: Random, material: str) -> Swatch:
        return rng.choices(self.swatches[material], [swatch.weight for swatch in self.swatches[material]])[0]

    def sample(self, layer: Tensor, uv: Tensor, footprint: Tensor) -> Tensor:
        """[B,P,3] patterns at uv [B,P,2], filtered over `footprint` [B,P]. Both are in tiles."""
        level = (footprint * SIDE).clamp(min=1).log2().clamp(max=LEVELS - 1)
        xy = (uv.remainder(1) * SIDE + 0.5) / (SIDE + 1)
        z = (layer * LEVELS + level) / (self._volume.shape[2] - 1)
        grid = torch.cat([xy, z[..., None]], -1) * 2 - 1
        found = functional.grid_sample(self._volume, grid[None, None], padding_mode="border", align_corners=True)
        return found[0, :, 0].movedim(0, -1)

    def _add_file(self, name: str, file: Path) -> None:
        material = MATERIALS.get(name, Material())
        pixels = np.array(Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.LANCZOS))
        linear = (torch.from_numpy(pixels).permute(2, 0, 1).clamp(min=8) / 255) ** GAMMA
        mean = linear.mean((1, 2))
        pattern = _with_contrast(linear / mean[:, None, None], material.contrast)
        if material.colour:
            mean = mean ** (1 - material.pull) * _linear(material.colour) ** material.pull
        if name == "wood":
            pattern = pattern * _courses(8, 1, joint=0.22, spread=0.22).mean(0)
        self._add(name, name, pattern * mean[:, None, None], TILES.get(file.stem, material.tile))
        if name == "marble":  # the same veins, dark on white
            self._add(name, name, 0.72 * pattern.clamp(min=0.8) ** -0.6, material.tile, weight=3)
        if name == "brick":  # the folder has no red brick, which is what the word brings to mind
            grain = pattern.mean(0).T ** 0.2
            red, mortar = map(_linear, RED_BRICKS[len(self.swatches[name]) // 2 % len(RED_BRICKS)])
            bond = _courses(8, 4, joint=mortar / red, spread=0.28, seed=len(self._patterns))
            self._add(name, "red brick", red[:, None, None] * bond * grain, 64, weight=1.8)

    def _add(self, name: str, phrase: str, albedo: Tensor, tile: float, weight: float = 1) -> None:
        mean = albedo.mean((1, 2))
        regular = MATERIALS.get(name, Material()).regular
        swatch = Swatch(len(self._patterns), phrase, tuple(mean.tolist()), tile, regular, weight)
        self.swatches.setdefault(name, []).append(swatch)
        self._patterns.append(albedo / mean[:, None, None])


def _linear(colour: Colour) -> Tensor:
    return (torch.tensor(colour) / 255) ** GAMMA


def _with_contrast(pattern: Tensor, contrast: float) -> Tensor:
    luminance = pattern.mean(0)
    gain = (contrast / luminance.log().std().clamp(min=1e-3)).clamp(1, 4)
    raised = pattern * (luminance ** (gain - 1)).clamp(0.15, 3)
    return raised / raised.mean((1, 2), keepdim=True)


def _courses(rows: int, columns: int, joint: float | Tensor, spread: float, seed: int = 0) -> Tensor:
    """[3,SIDE,SIDE] gains for a running bond of blocks, each a shade of its own, with joints of gain `joint`."""
    y, x = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    height, width = SIDE // rows, SIDE // columns
    x = (x + y // height % 2 * (width // 2)) % SIDE
    shades = (spread * torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed))).exp()
    is_joint = (y % height < 5) | (x % width < 4)
    return torch.where(is_joint, torch.as_tensor(joint).expand(3)[:, None, None], shades[y // height, x // width])


def _mip(patterns: Tensor, level: int) -> Tensor:
    """A mip level enlarged to full size again, with one texel of wrap-around on every side."""
    factor = 2**level
    small = functional.pad(functional.avg_pool2d(patterns, factor), (1, 1, 1, 1), mode="circular")
    window = slice(factor - 1, factor + SIDE + 1)
    return functional.interpolate(small, scale_factor=factor, mode="bilinear")[..., window, window]
