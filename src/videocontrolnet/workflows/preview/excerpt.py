"""A few frames of a shot, which stand for all of it when its render is timed."""

from torch import Tensor

from videocontrolnet.shot import Camera, Motion, Shot, Surface

FRAMES = 12  # planned alone they take a keyframe, which is about as often as a long shot may


class Excerpt(Shot):
    """The frames around t."""

    def __init__(self, shot: Shot, t: int) -> None:
        self._shot, self._middle, self._first = shot, t, max(min(t - FRAMES // 2, len(shot) - FRAMES), 0)
        self.name, self.numbers = shot.name, shot.numbers[self._first : self._first + FRAMES]
        self.size, self.passes, self.files = shot.size, shot.passes, shot.files
        self.exact_flow, self.exact_depth = shot.exact_flow, shot.exact_depth

    def forward(self, t: int) -> Motion:
        return self._shot.forward(self._first + t)

    def backward(self, t: int) -> Motion:
        return self._shot.backward(self._first + t)

    def flow(self, t: int, step: int = 1) -> Tensor:
        return self._shot.flow(self._first + t, step)

    def cut(self, t: int) -> bool:
        return 0 <= t < len(self) - 1 and self._shot.cut(self._first + t)

    def depth(self, t: int) -> Tensor:
        return self._shot.depth(self._first + t)

    def normal(self, t: int) -> Tensor:
        return self._shot.normal(self._first + t)

    def colour(self, t: int) -> Tensor:
        return self._shot.colour(self._first + t)

    def alpha(self, t: int) -> Tensor:
        return self._shot.alpha(self._first + t)

    def object_index(self, t: int) -> Tensor:
        return self._shot.object_index(self._first + t)

    def surface(self, t: int) -> Surface:
        return self._shot.surface(self._first + t)

    def camera(self, t: int) -> Camera | None:
        return self._shot.camera(self._first + t)

    def thinned(self, stride: int) -> Shot:
        return Excerpt(self._shot.thinned(stride), self._middle)

    def release(self) -> None:
        self._shot.release()
