"""Whether an object keeps its colours, between frames far apart and whatever hid it in between."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from videocontrolnet.geometry.edges import dilate, silhouettes
from videocontrolnet.metrics.transparency import over_grey
from videocontrolnet.shot import Shot

FRAMES = 12  # about how many are compared, each with all the others
APART = 12  # frames, at least, between two that are compared
PROBES = 1500  # points of an object, at most, that are looked for in a later frame
FEWEST = 100  # matches, up to which an Object Index has no figure
NEAR = 0.7  # pixels, within which a match is the same point
EXACT_TREE = 4  # FLANN's single k-d tree


class _Points(NamedTuple):
    """Pixels of one object in one frame."""

    rest: NDArray[np.float32]  # [N,3]
    colour: NDArray[np.float32]  # [N,3] in levels of 255
    pitch: NDArray[np.float32]  # [N] how far `rest` moves from one pixel to the next

    def probes(self) -> "_Points":
        return _Points(*(values[:: len(values) // PROBES + 1].copy() for values in self))


def compared(times: range) -> range:
    """The frames that `identity` needs."""
    return times[:: max(1, len(times) // FRAMES)]


def identity(pictures: Iterable[tuple[int, Tensor]], shot: Shot) -> dict[int, float]:
    """For each Object Index, the RMS colour change (of 255) of its points, which the surface passes name.

    Pictures are [3 or 4,H,W], each with its t, in order. Only a few points of each earlier frame are held.
    """
    earlier: dict[int, list[tuple[int, _Points]]] = defaultdict(list)
    squares: dict[int, float] = defaultdict(float)
    counts: dict[int, int] = defaultdict(int)
    for t, picture in pictures:
        for name, index, points in _objects(shot, t, picture):
            if probes := [some for then, some in earlier[name] if shot.numbers[t] - shot.numbers[then] >= APART]:
                change = _colour_change(probes, points)
                squares[index] += float(np.square(change).mean(1).sum(dtype=np.float64))
                counts[index] += len(change)
            earlier[name].append((t, points.probes()))
    return {index: math.sqrt(squares[index] / count) for index, count in sorted(counts.items()) if count > FEWEST}


def _objects(shot: Shot, t: int, picture: Tensor) -> Iterator[tuple[int, int, _Points]]:
    """Each object that has an Object Index: its name, that index, and its pixels away from silhouettes."""
    rest, names = shot.surface(t)
    inner = (names > 0) & ~dilate(silhouettes(shot.depth(t)), 1)
    indices = shot.object_index(t)[inner].numpy()
    if not indices.any():
        return
    levels = over_grey((picture.clamp(0, 1) * 255).round() / 255) * 255
    colour = torch.from_numpy(cv2.blur(levels.permute(1, 2, 0).contiguous().numpy(), (3, 3)))
    pitch = torch.stack(torch.gradient(rest, dim=(1, 2))).square().sum(1).amax(0).sqrt()
    columns = [values[inner].numpy() for values in (rest.permute(1, 2, 0), colour, pitch)]
    owners = names[inner].numpy()
    order = np.argsort(owners, kind="stable")
    for pixels in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        # The surface passes may come from a render of their own, which differs on a few pixels, so the most decide.
        values, votes = np.unique(indices[pixels], return_counts=True)
        if index := int(values[votes.argmax()]):
            yield int(owners[pixels[0]]), index, _Points(*(column[pixels] for column in columns))


def _colour_change(probes: list[_Points], points: _Points) -> NDArray[np.float32]:
    """[M,3] for the probes that are among the points."""
    rest, colour, _ = (np.concatenate(values) for values in zip(*probes, strict=True))
    tree = cv2.flann.Index(points.rest, {"algorithm": EXACT_TREE})
    nearest = tree.knnSearch(rest, 1, params={"checks": -1})[0][:, 0].astype(np.intp)
    found = np.linalg.norm(points.rest[nearest] - rest, axis=1) < NEAR * points.pitch[nearest]
    return (points.colour[nearest] - colour)[found]
