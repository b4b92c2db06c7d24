"""Going on with a run whose first frames an earlier way of painting made."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from videocontrolnet.output.targets import Target
from videocontrolnet.readers.files.pictures import open_pictures, read_picture


def bordering_frames(target: Target, inherited: Sequence[Sequence[int]]) -> dict[int, Callable[[], Tensor]]:
    """A reader of each inherited frame that a frame of ours comes before or after, by t.

    `inherited` are ranges of frame numbers. These frames are taken as given pictures, so that the two meet unseen.
    """
    numbers = target.reel.numbers
    firsts, lasts = ({numbers.index(span[side]) for span in inherited} for side in (0, 1))
    times = sorted((firsts - {0}) | (lasts - {len(numbers) - 1}))
    return {t: partial(_read, target, t) for t in times}


def _read(target: Target, t: int) -> Tensor:
    width, height = target.reel.size
    with target.holding(t) as (file, place):
        return (read_picture(file) if place is None else open_pictures(file)[place])[:, :height, :width]
