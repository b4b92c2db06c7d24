"""The axes, units and zero in which another program wrote flow, and the words of --flow-convention for them."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from videocontrolnet.errors import SettingsError
from videocontrolnet.readers.fields import Array

UNITS = {"pixels": "", "uv": "as fractions of the picture", "ndc": "in units of half the picture"}
FLAGS = ("swapped", "x-left", "y-up", "backward")
SIGNS = {
    (True, True): "with its sign reversed",
    (True, False): "with x pointing left",
    (False, True): "with y pointing up",
    (False, False): "",
}


class Convention(NamedTuple):
    """Flow in pixels is (stored - zero) * gain * the units' length, each for x and y, after any swap."""

    gain: tuple[float, float] = (1, 1)
    zero: tuple[float, float] = (0, 0)
    units: str = "pixels"
    swapped: bool = False
    backward: bool = False  # the files lead to the frame before
    late: int = 0  # frame t's flow is in the file of frame t + late; only ever found, and then refused

    @classmethod
    def parse(cls, text: str | None) -> "Convention":
        words = dict(word.partition("=")[::2] for word in (text or "").lower().replace(",", " ").split())
        units = [word for word in words if word in UNITS]
        try:
            scale, zero = (_two(words.pop(key, usual)) for key, usual in (("scale", "1"), ("zero", "0")))
            if words.keys() - {*UNITS, *FLAGS} or any(words.values()) or len(units) > 1 or 0 in scale:
                raise ValueError(text)
        except ValueError:
            raise SettingsError(
                f"--flow-convention is {text!r}; give any of {', '.join(FLAGS)}, scale=K, zero=V and one of "
                f"{', '.join(UNITS)}, such as y-up,uv,zero=0.5."
            ) from None
        gain = (scale[0] * (-1) ** ("x-left" in words), scale[1] * (-1) ** ("y-up" in words))
        return cls(gain, zero, units[0] if units else "pixels", "swapped" in words, "backward" in words)

    def __str__(self) -> str:
        flags = (self.swapped, self.gain[0] < 0, self.gain[1] < 0, self.backward)
        words = [word for word, given in zip(FLAGS, flags, strict=True) if given]
        words += [self.units] * (self.units != "pixels")
        words += [f"{key}={text}" for key, text in self._numbers().items()]
        return ",".join(words) or "pixels"

    def describe(self) -> str:
        """What follows "it would fit"."""
        if self.late:
            return f"if each file were numbered one {'lower' if self.late > 0 else 'higher'}"
        phrases = ["with x and y swapped" * self.swapped, SIGNS[self.gain[0] < 0, self.gain[1] < 0], UNITS[self.units]]
        forms = {"scale": "multiplied by {}", "zero": "with {} for no motion"}
        phrases += [forms[key].format(text) for key, text in self._numbers().items()]
        return " and ".join(filter(None, phrases)) or "in pixels, x right and y down"

    def lengths(self, size: tuple[int, int]) -> Array:
        """[2] the pixels for a stored 1."""
        unit = {"pixels": np.ones(2), "uv": np.array(size), "ndc": np.array(size) / 2}[self.units]
        return (unit * self.gain).astype(np.float32)

    def to_pixels(self, stored: Array, size: tuple[int, int]) -> Array:
        """Values [2,...] of a picture of `size`, as our flow."""
        shape = (2, *[1] * (stored.ndim - 1))
        zero = np.array(self.zero, np.float32).reshape(shape)
        return (stored[:: -1 if self.swapped else 1] - zero) * self.lengths(size).reshape(shape)

    def _numbers(self) -> dict[str, str]:
        pairs = {"scale": (tuple(map(abs, self.gain)), "1"), "zero": (self.zero, "0")}
        texts = {key: ":".join(dict.fromkeys(f"{value + 0:.5g}" for value in pair)) for key, (pair, _) in pairs.items()}
        return {key: text for key, text in texts.items() if text != pairs[key][1]}


def _two(text: str) -> tuple[float, float]:
    """One number, or X:Y."""
    values = [float(part) for part in text.split(":")]
    if len(values) > 2 or not all(map(math.isfinite, values)):
        raise ValueError(text)
    return values[0], values[-1]


USUAL = tuple(
    Convention((x, y), (zero, zero), units, swapped)
    for zero, units, swapped, x, y in product((0, 0.5), UNITS, (False, True), (1, -1), (1, -1))
)  # what renderers write, the plainest first
