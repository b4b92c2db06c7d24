"""Pictures in a labelled grid."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from videocontrolnet.geometry.warping import resize

FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")  # Pillow's own has no accents
SIDES = (384, 768)  # the least and the most pixels on a tile's longer side
GAP, LINE, TEXT_SIZE = 8, 26, 14
PAPER, INK = 24, 235


def contact_sheet(pictures: Sequence[Tensor], captions: Sequence[str], columns: int, title: str) -> Tensor:
    """[3,H,W] pictures [3,h,w] of one size, on the CPU, each above its caption."""
    shape = pictures[0].shape[1:]
    scale = min(max(max(shape), SIDES[0]), SIDES[1]) / max(shape)
    height, width = (max(1, round(side * scale)) for side in shape)
    rows = math.ceil(len(pictures) / columns)
    corners = [
        (GAP + index % columns * (width + GAP), GAP + LINE + index // columns * (height + LINE + GAP))
        for index in range(len(pictures))
    ]
    page = Image.new("L", (GAP + columns * (width + GAP), GAP + LINE + rows * (height + LINE + GAP)), PAPER)
    _write(page, title, GAP, GAP // 2, page.width - 2 * GAP)
    for (x, y), caption in zip(corners, captions, strict=True):
        _write(page, caption, x, y + height, width)
    sheet = (torch.from_numpy(np.array(page)) / 255).repeat(3, 1, 1)
    for (x, y), picture in zip(corners, pictures, strict=True):
        sheet[:, y : y + height, x : x + width] = resize(picture, (width, height)).clamp(0, 1)
    return sheet


def _write(page: Image.Image, text: str, x: int, y: int, width: int) -> None:
    """One line, which loses its middle if it is too long: prompts that are compared often differ at the end."""
    font, text = ImageFont.truetype(FONT, TEXT_SIZE), text.replace("\n", " ")
    line, kept = text, min(len(text), width) // 2
    while kept > 1 and font.getlength(line) > width:
        kept -= 1
        line = f"{text[:kept]}…{text[-kept:]}"
    ImageDraw.Draw(page).text((x, y + LINE / 2), line, INK, font, anchor="lm")
