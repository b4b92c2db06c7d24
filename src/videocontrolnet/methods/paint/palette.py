"""Reading carried paint from the keys that it was painted in."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from videocontrolnet.geometry.warping import blur, resize, sample
from videocontrolnet.methods.paint.carrying import LAST_RESORT, Carried
from videocontrolnet.methods.paint.key import Key
from videocontrolnet.methods.paint.views import View

MARGIN = 4  # rows between two pictures
FOOTPRINT = 0.29  # pixels: the standard deviation of a pixel's box
CHANGED = (0.06, 0.14)  # trust falls from 1 to 0 as the shot's own colour changes by this much along a track
DARK = 0.05  # keeps the ratio of two dark colours calm


class Palette:
    """The pictures of all the origins of some keys, one below another, so that one lookup serves every pixel."""

    def __init__(self, keys: Sequence[Key], load: Callable[[int], Key]) -> None:
        origins = sorted({t for key in keys for t in (key.t, *key.origins)})
        self._origins = keys[0].origin.new_tensor(origins)
        self._sheet = torch.cat([F.pad(load(t).picture, (0, 0, MARGIN, MARGIN), mode="replicate") for t in origins], 1)

    def colours(self, carried: Carried, view: View, index: Tensor | slice = slice(None)) -> Tensor:
        """[C,N] the paint of the pixels with these flat indices. Paint that has shrunk is filtered."""
        height, width = view.near.shape
        place = view.views.grid.flatten(1)[:, index] + carried.offset.flatten(1)[:, index]
        slot = torch.bucketize(carried.origin.flatten()[index], self._origins, out_int32=True)
        place[1].clamp_(-0.5, height - 0.5).add_(slot.mul_(height + 2 * MARGIN).add_(MARGIN))
        colours = sample(self._sheet, place, "bicubic")

        axes = carried.slope.view(2, 2, *carried.slope.shape[1:])
        reach = axes * (1 - 1 / axes.square().sum(1, keepdim=True).clamp_min(1)).sqrt() * FOOTPRINT
        shrunk = resize(reach.abs().amax((0, 1)), (width, height), "nearest").flatten()[index] > 0.1
        if (which := shrunk.nonzero()[:, 0]).numel():
            pixels = which if isinstance(index, slice) else index[which]
            rows, columns = reach.shape[2:]
            across, down = reach[..., pixels // width * rows // height, pixels % width * columns // width]
            taps = torch.stack([across + down, across - down, down - across, -across - down, 0 * down], 1)
            around = sample(self._sheet, place[:, None, which] + taps)
            colours[:, which] += around[:, :4].mean(1) - around[:, 4]
        return colours

    def picture(self, carried: Carried, view: View) -> Tensor:
        """[C,H,W] the paint of every pixel, which means nothing where the trust is 0."""
        return self.colours(carried, view).view(-1, *view.near.shape)

    def checked(self, carried: Carried, view: View) -> Carried:
        """With less trust where estimated motion has led from one colour of the shot to another."""
        if view.views.shot.exact_flow or view.colour is None:
            return carried
        found = (carried.trust > 0).float()
        change = blur((self.picture(carried, view)[3:] - view.colour).abs().mean(0, keepdim=True) * found, 2)[0]
        agree = ((CHANGED[1] - change) / (CHANGED[1] - CHANGED[0])).clamp(0, 1)
        return carried._replace(trust=(carried.trust * agree).clamp_min(LAST_RESORT) * found)


def relight(picture: Tensor, view: View, radius: int) -> Tensor:
    """[3,H,W] the paint of a picture [6,H,W], under the change that the shot's own colour has gone through since."""
    assert view.colour is not None
    weight = 1 - 0.99 * view.rim
    then, now = (blur((colour.clamp_min(0) + DARK) * weight, radius) for colour in (picture[3:], view.colour))
    return (picture[:3] + DARK) * (now / then) - DARK
