"""Whether a pixel can still be seen where its flow takes it. The same tests serve both directions."""

import cv2
import numpy as np

from videocontrolnet.motion.fields import AROUND, Array, flat_index, in_picture, look_up, targets, where

NEARER = 0.9  # a depth less than this share of another is a different surface, in front


class Arrivals:
    """Every stride-th pixel of a frame, followed into a neighbouring one. Each test gives a mask on those pixels."""

    def __init__(self, flow: Array, stride: int = 1) -> None:
        self._shape, self._stride = flow.shape[1:], stride
        self._flow = np.ascontiguousarray(self.thin(flow))
        self._x, self._y = targets(flow, stride)

    def thin(self, field: Array) -> Array:
        return field[..., :: self._stride, :: self._stride]

    def there(self, field: Array, nearest: bool = True) -> Array:
        """The other frame's field, where the pixels arrive."""
        if field.dtype == bool:
            return self.there(field.view(np.uint8)).view(bool)
        return look_up(field, self._x, self._y, nearest)

    def inside(self) -> Array:
        return in_picture(self._x, self._y, self._shape)

    def speed(self) -> Array:
        return cv2.magnitude(self._flow[0], self._flow[1])

    def returns(self, back: Array, tolerance: float = 0.5, share: float = 0.02) -> Array:
        """Whether the flow back leads home, within `tolerance` pixels plus a share of the way."""
        gap = cv2.magnitude(*(self.there(plane, False) + own for plane, own in zip(back, self._flow, strict=True)))
        return gap < cv2.addWeighted(gap, 0, self.speed(), share, tolerance)

    def unhidden(self, depth: Array, other: Array, approach: float = 0.5) -> Array:
        """Whether the other frame shows the same surface there, to judge by depth.

        A surface may itself come nearer by the factor `approach`, as in a fast dolly. A smaller step counts only
        beside a nearer surface, which is where an occluder that moves almost as the pixel does must be.
        """
        own, found = self.thin(depth), self.there(other)
        clear = (found >= NEARER * own) & (approach * found <= own)
        index, x, y = where(~clear)
        own, found = own[y, x], found[y, x]
        beside = depth.ravel()[self._around(x * self._stride, y * self._stride)].min(0, initial=np.inf)
        arrival = (np.rint(axis[y, x].clip(-1, 1e5)).astype(np.int32) for axis in (self._x, self._y))
        beside_there = other.ravel()[self._around(*arrival)].min(0, initial=np.inf)
        clear.ravel()[index] = np.where(
            found < own,
            (found >= approach * own) & (beside >= NEARER * own),
            approach * beside_there <= own,  # farther: rounding stepped off an outline, unless the surface has gone
        )
        return clear

    def same_depth(self, depth: Array, other: Array) -> Array:
        """Whether depth changes no more than the motion would explain, either way."""
        own, found, limit = self.thin(depth), self.there(other), 1.05 + 4 * self.speed() / max(self._shape)
        return (found <= limit * own) & (own <= limit * found)

    def colour_change(self, colour: Array, other: Array) -> Array:
        """The greatest change of a channel along the flow. The paper's appendix thresholds this for occlusion."""
        return np.abs(self.there(other[:3], False) - self.thin(colour[:3])).max(0)

    def _around(self, x: Array, y: Array) -> Array:
        return flat_index(x + AROUND[:, :1], y + AROUND[:, 1:], self._shape)
