"""Following surface points through a shot, in floating point and never across a motion edge."""

from torch import Tensor

from videocontrolnet.motion.sampling import inside, sample
from videocontrolnet.shot import Motion


def sample_piecewise(field: Tensor, xy: Tensor, jump: float) -> tuple[Tensor, Tensor]:
    """A piecewise smooth field [C,H,W] at positions [2,...], and where a jump was too near to interpolate.

    There the nearest value stands. A jump is whatever takes the interpolated value more than `jump` from it.
    """
    smooth, nearest = sample(field, xy), sample(field, xy, "nearest")
    rough = (smooth - nearest).abs_().amax(0) > jump
    return nearest.where(rough, smooth), rough


def follow(xy: Tensor, alive: Tensor, motion: Motion) -> tuple[Tensor, Tensor]:
    """Positions [2,...] one frame on, and which of them have been visible all the way."""
    seen = inside(xy, *motion.visible.shape) & (sample(motion.visible[None].float(), xy, "nearest")[0] > 0)
    return xy + sample_piecewise(motion.flow, xy, 0.1)[0], alive & seen
