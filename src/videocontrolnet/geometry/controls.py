"""A shot's passes as the ControlNets expect them: [3,H,W] in [0, 1]."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from videocontrolnet.geometry.bars import bar_mask, is_footage
from videocontrolnet.geometry.edges import JUMP, dilate, silhouettes
from videocontrolnet.geometry.warping import resize, stride_for
from videocontrolnet.shot import Shot

CANNY_THRESHOLDS = (100, 200)  # those of ControlNet's own annotator
BAR_EDGE = 2  # pixels beside a black bar, of the shot or the model, in which an edge may be the bar's
CREASE = 0.8  # the cosine between neighbouring normals below which an edge is drawn
FARTHEST = 0.4  # black lies beyond the farthest surface, which a model would otherwise paint as sky
RANGE_FRAMES = 24  # the standard deviation of the depth range's smoothing in time
RANGE_SAMPLES = 20_000


def inverse_depth_range(depth: Tensor | NDArray[np.float32]) -> tuple[float, float]:
    """The inverse depths that one frame alone would show as black and as white, outliers and sky left out."""
    stride = stride_for(depth.shape, RANGE_SAMPLES)
    near = 1 / np.asarray(depth.cpu() if isinstance(depth, Tensor) else depth)[::stride, ::stride]
    near = near[near > 0]
    if not len(near):
        return 0.0, 0.0
    low, high = np.quantile(near, [0.01, 0.99]).tolist()
    return FARTHEST * low, high


def steady_ranges(ranges: Sequence[tuple[float, float]], cuts: Sequence[int]) -> list[tuple[float, float]]:
    """Each frame's range, smoothed between cuts: a range a frame flickers, and one for all leaves frames black."""
    steady = []
    for part in np.split(np.array(ranges, np.float64), [cut + 1 for cut in cuts]):
        known = part[:, 1:] > 0
        both = cv2.GaussianBlur(
            np.hstack([part, known]), (1, 0), 0, sigmaY=RANGE_FRAMES, borderType=cv2.BORDER_CONSTANT
        )
        steady += [(low, high) for low, high in (both[:, :2] / np.maximum(both[:, 2:], 1e-12)).tolist()]
    return steady


def depth_image(depth: Tensor, low: float, high: float) -> Tensor:
    """Inverse depth from `low`, black, to `high`, white. Sky is black."""
    return ((1 / depth - low) / max(high - low, 1e-12)).clamp(0, 1).expand(3, -1, -1)


def normal_image(normal: Tensor) -> Tensor:
    """The normalbae colours: red faces left, green up, blue the camera. Sky faces the camera."""
    image = (1 - normal) / 2
    image[2] = torch.where((normal == 0).all(0), 1.0, image[2])
    return image


def canny_image(colour: Tensor) -> Tensor:
    """White edges on black."""
    pixels = (colour.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    return (torch.from_numpy(cv2.Canny(pixels, *CANNY_THRESHOLDS)).to(colour.device) / 255).expand(3, -1, -1)


def outline_image(depth: Tensor, normal: Tensor | None) -> Tensor:
    """Thin white lines on silhouettes and creases, for a shot with no colour."""
    rim = silhouettes(depth)
    edges = torch.zeros_like(rim)
    for here, there in ((np.s_[..., :, :-1], np.s_[..., :, 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :])):
        near, other = 1 / depth[here], 1 / depth[there]
        edges[here] |= rim[here] & rim[there] & ((near - other).abs() > JUMP * torch.maximum(near, other))
        if normal is not None:
            edges[here] |= ((normal[here] * normal[there]).sum(0) < CREASE) & (near + other > 0)
    return edges.float().expand(3, -1, -1)


def control_image(shot: Shot, t: int, kind: str, size: tuple[int, int], depth_range: tuple[float, float]) -> Tensor:
    """One control at the size the model works at. Edges are found at that size, so that they stay thin."""
    if kind == "depth":
        return resize(depth_image(shot.depth(t), *depth_range)[:1], size, "bilinear").expand(3, -1, -1)
    if kind == "normal":
        return resize(normal_image(shot.normal(t)), size, "bilinear")
    if "colour" in shot.passes:
        edges = canny_image(resize(shot.colour(t), size))
        if is_footage(shot) and (bars := bar_mask(shot, t)).any():  # a model would paint their edge into the picture
            reach = math.ceil(BAR_EDGE * max(1, size[0] / shot.size[0]))
            edges = edges * ~dilate(resize(bars[None].float(), size, "nearest-exact")[0] > 0, reach)
        return edges
    normal = resize(shot.normal(t), size, "nearest-exact") if "normal" in shot.passes else None
    return outline_image(resize(shot.depth(t), size, "nearest-exact"), normal)
