"""What the figures see of a picture that has alpha."""

from torch import Tensor

GREY = 128 / 255


def over_grey(planes: Tensor) -> Tensor:
    """[3,H,W] from a picture [3,H,W], or [4,H,W] with straight alpha."""
    return planes if len(planes) == 3 else (planes[:3] - GREY) * planes[3] + GREY
