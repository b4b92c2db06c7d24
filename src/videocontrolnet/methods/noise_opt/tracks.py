"""Following surface points through a shot, in floating point and never across a motion edge."""

from torch import Tensor

from videocontrolnet.geometry.warping import inside, sample
from videocontrolnet.shot import Motion

EDGE = 0.1  # pixels between interpolated and nearest flow, from which the nearest stands


def follow(xy: Tensor, alive: Tensor, motion: Motion) -> tuple[Tensor, Tensor]:
    """Positions [2,...] one frame on, and which of them have been visible all the way."""
    seen = inside(xy, *motion.visible.shape) & (sample(motion.visible[None].float(), xy, "nearest")[0] > 0)
    smooth, nearest = sample(motion.flow, xy), sample(motion.flow, xy, "nearest")
    return xy + nearest.where((smooth - nearest).abs().amax(0) > EDGE, smooth), alive & seen
