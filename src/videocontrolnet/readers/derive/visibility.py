"""Whether a pixel can still be seen where its flow takes it. The same tests serve both directions."""

import cv2
import numpy as np

from videocontrolnet.geometry.edges import JUMP
from videocontrolnet.readers.fields import AROUND, Array, flat_index, in_picture, look_up, targets, where

TOLERANCE = 0.5  # pixels by which the way back may miss, for exact flow
SPEED_SHARE = 0.03  # of the way, added to that
HALF_COVERED, BRUSHED = 0.5, 0.15  # shares of the four pixels around a point
CORNERS = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], np.int32)[..., None]
NEARER = 0.9  # a depth less than this share of another is a different surface, in front
SPARSE = 6  # from this stride on, it is quicker to pick the other frame's pixels than to work on all of them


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

    def returns(self, back: Array, tolerance: float = TOLERANCE) -> Array:
        """Whether the flow back leads home, within `tolerance` pixels plus a share of the way."""
        gap = cv2.magnitude(*(self.there(plane, False) + own for plane, own in zip(back, self._flow, strict=True)))
        return gap < cv2.addWeighted(gap, 0, self.speed(), SPEED_SHARE, tolerance)

    def seen(self, back: Array, depths: tuple[Array, Array] | None, tolerance: float, cautious: bool = True) -> Array:
        """Whether the other frame shows the same surface there, by its flow back and by both frames' depth.

        Most pixels arrive among four of their own surface, and one look settles them. At an outline, the four are
        judged one by one: those of a surface behind do not matter, and those of one in front may cover the point.
        `cautious` also drops a point that such a surface only brushes, since carrying a hidden one leaves a ghost.
        """
        seen = self.returns(back, tolerance)
        if depths is not None:
            near = 1 / self.thin(depths[0])
            nearer = self._nearer_edge(near, depths[1])
            seen &= ~nearer
        index, x, y = where(~seen & self.inside())
        corners, weights = self._corners(self._x.ravel()[index], self._y.ravel()[index])
        own = self._flow.reshape(2, 1, -1)[..., index]
        gaps = own + back.reshape(2, -1)[:, corners]
        home = np.hypot(*gaps) < tolerance + SPEED_SHARE * np.hypot(*own)
        if depths is None:
            seen.ravel()[index] = (weights * home).sum(0) > 1 - HALF_COVERED
            return seen
        found, each = 1 / depths[1].ravel()[corners], np.arange(len(index))
        same = found[np.where(home, np.abs(found - near[y, x]), np.inf).argmin(0), each]
        behind = 1 - JUMP if cautious else 1 + JUMP / 2
        in_front = found > (1 + JUMP) * same
        cover = (weights * np.where(home, nearer[y, x] & in_front, found >= behind * same)).sum(0)
        # A surface that only brushes the point covers it if, followed back, it starts where one stood in front.
        front = (weights * in_front).argmax(0)
        start, shares = self._corners(*(gaps[:, front, each] + np.stack([x, y]) * self._stride))
        came = (shares * (1 / depths[0].ravel()[start] > (1 + JUMP) * near[y, x])).sum(0)
        brushed = cautious & (cover > BRUSHED) & ((came > BRUSHED) | ~in_front[front, each])
        seen.ravel()[index] = home.any(0) & (cover < HALF_COVERED) & ~brushed
        return seen

    def unhidden(self, depth: Array, other: Array, approach: float = 0.5) -> Array:
        """Whether depth alone allows that the surface there is the same, which the flow cannot tell if both move alike.

        A surface may itself come nearer by the factor `approach`, as in a fast dolly. A smaller step counts only
        beside a nearer surface, which is where an occluder that moves almost as the pixel does must be.
        """
        own, found = self.thin(depth), self.there(other)
        clear = (found >= NEARER * own) & (approach * found <= own)
        index, x, y = where(~clear)
        own, found = own[y, x], found[y, x]
        around = flat_index(x * self._stride + AROUND[:, :1], y * self._stride + AROUND[:, 1:], self._shape)
        corners, _ = self._corners(self._x[y, x], self._y[y, x])
        clear.ravel()[index] = np.where(
            found < own,
            (found >= approach * own) & (depth.ravel()[around] >= NEARER * own).all(0),
            (approach * other.ravel()[corners] <= own).any(0),  # rounding stepped off an outline, or it has gone
        )
        return clear

    def same_depth(self, depth: Array, other: Array) -> Array:
        """Whether depth changes no more than the motion would explain, either way."""
        own, found, limit = self.thin(depth), self.there(other), 1.05 + 4 * self.speed() / max(self._shape)
        return (found <= limit * own) & (own <= limit * found)

    def colour_change(self, colour: Array, other: Array) -> Array:
        """The greatest change of a channel along the flow. The paper's appendix thresholds this for occlusion."""
        return np.abs(self.there(other[:3], False) - self.thin(colour[:3])).max(0)

    def _nearer_edge(self, near: Array, depth: Array) -> Array:
        """Where the other frame's inverse depth is greater and bends, which it does not on a plane that approaches."""
        if self._stride < SPARSE:
            other = 1 / depth
            found, bend = self.there(other, False), self.there(np.abs(cv2.Laplacian(other, cv2.CV_32F)), False)
            return (found > (1 + JUMP / 2) * near) & (bend > JUMP / 2 * found)
        corners, weights = self._corners(self._x.ravel(), self._y.ravel())
        found = (weights / depth.ravel()[corners]).sum(0)
        nearer = found > (1 + JUMP / 2) * near.ravel()
        bend = (weights[:, nearer] * _bend(depth, corners[:, nearer])).sum(0)
        nearer[nearer] = bend > JUMP / 2 * found[nearer]
        return nearer.reshape(near.shape)

    def _corners(self, x: Array, y: Array) -> tuple[Array, Array]:
        """[4,N] the flat indices of the pixels around positions, and their bilinear weights."""
        x, y = x.clip(0, self._shape[1] - 1), y.clip(0, self._shape[0] - 1)
        columns, rows = x.astype(np.int32) + CORNERS[0], y.astype(np.int32) + CORNERS[1]
        return flat_index(columns, rows, self._shape), (1 - np.abs(x - columns)) * (1 - np.abs(y - rows))


def _bend(depth: Array, index: Array) -> Array:
    """The size of the inverse depth's Laplacian at flat indices. Edges are mirrored, as OpenCV's are."""
    y, x = np.divmod(index, depth.shape[1])
    rows, columns = (np.pad(np.arange(side), 1, "reflect") for side in depth.shape)
    around = sum(1 / depth[rows[y + 1 + dy], columns[x + 1 + dx]] for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1)))
    return np.abs(around - 4 / depth[y, x])
