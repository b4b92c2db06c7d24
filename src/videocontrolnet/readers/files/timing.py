"""One frame rate for pictures that each have a duration of their own."""

import logging
import math
from fractions import Fraction
from pathlib import Path

import numpy as np

from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files.sequences import check_length

logger = logging.getLogger(__name__)

EXACT = 0.0015  # seconds; many files count in milliseconds
UNNOTICED = 0.032  # seconds by which a picture may come early or late
FASTEST = 60  # frames a second, unless most of the pictures come faster
MOST_DROPPED = 0.01  # of the pictures, before a higher rate is tried
NTSC = Fraction(1000, 1001)


def shown_at_one_rate(file: Path, starts: Array, last: float, stated: Fraction | None) -> tuple[Fraction | None, Array]:
    """`steady`'s rate, and which of a file's pictures each frame shows."""
    rate, repeats = steady(starts, last, stated)
    check_length(file, repeats.sum())
    if rate and (repeats != 1).any():
        message = "%s has %d pictures of uneven duration, and is read as %d frames at %.5g a second."
        logger.info(message, file.name, len(repeats), repeats.sum(), rate)
    return rate, np.repeat(np.arange(len(repeats)), repeats)


def steady(starts: Array, last: float, stated: Fraction | None) -> tuple[Fraction | None, Array]:
    """A rate, and for how many of its frames each picture is shown.

    `starts` ascend, and `last` is the last picture's duration, or 0 if that is unknown. Both are in seconds.
    """
    if len(starts) < 2:
        return stated, np.ones(len(starts), int)
    durations = np.diff(starts)
    usual = float(np.median(durations))
    edges = np.append(starts, starts[-1] + max(last or usual, durations.min())) - starts[0]
    own, top = [stated] if stated else [], max(FASTEST, round(1 / usual))
    mean = _rate(len(durations) / edges[-2])
    whole = [Fraction(round(mean)), round(mean) * NTSC] if mean > 1 else []
    grids = {_rate(1 / usual), _rate(1 / durations.min()), *map(Fraction, range(1, top + 1))}
    grids |= {24 * NTSC, 30 * NTSC, 60 * NTSC}

    if fit := _one_each(edges, own):
        return fit
    for rate in (rate for rate in (*own, *whole, *sorted(grids)) if rate <= top):
        frames = np.rint(edges * float(rate))
        if np.diff(frames).min() >= 1 and np.abs(frames / float(rate) - edges).max() <= EXACT:
            return _lowest(rate, np.diff(frames).astype(int))
    if fit := _one_each(edges, [*whole, mean]):
        return fit
    for rate in (rate for rate in (*own, *map(Fraction, (math.ceil(0.98 / usual), 30, 60))) if rate <= top):
        repeats, error = _repeats(edges, rate)
        if error <= UNNOTICED and np.mean(repeats == 0) <= MOST_DROPPED:
            return rate, repeats
    return Fraction(top), _repeats(edges, Fraction(top))[0]


def _rate(value: float) -> Fraction:
    return Fraction(value).limit_denominator(1001) or Fraction(1, 1001)


def _lowest(rate: Fraction, repeats: Array) -> tuple[Fraction, Array]:
    """A file may state the rate of its fields."""
    common = int(np.gcd.reduce(repeats))
    return rate / common, repeats // common


def _one_each(edges: Array, rates: list[Fraction]) -> tuple[Fraction, Array] | None:
    """The first rate at which no picture is repeated or dropped. Only the last may be held."""
    for rate in rates:
        repeats, error = _repeats(edges, rate)
        if error <= UNNOTICED and (repeats[:-1] == 1).all():
            return rate, repeats
    return None


def _repeats(edges: Array, rate: Fraction) -> tuple[Array, float]:
    """With the largest error in seconds. Jitter, which rounding would make into drops and repeats, is let be."""
    slack, repeats, done = min(0.75, UNNOTICED * rate), [], 0
    for end in (edges[1:] * float(rate)).tolist():
        repeats.append(1 if abs(end - done - 1) < slack else max(round(end - done), 0))
        done += repeats[-1]
    repeats[-1] = max(repeats[-1], 1)
    return np.array(repeats), float(np.abs(np.cumsum(repeats) / float(rate) - edges[1:]).max())
