"""Every setting, declared once for the API, the command line and the page.

A field's metadata holds its `help`, and where they apply its `choices`, its `bounds`, a `metavar`, `parse` and `show`
(from and to the command line's text), `repeat` (a tuple, given by repeating the flag) and the one `method` it is for.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from videocontrolnet.errors import SettingsError

MAX_SIDE = 8192  # pixels, of a frame
MAX_FRAMES = 100_000
CONTROL_KINDS = ("depth", "normal", "canny")

T = TypeVar("T")


class Control(NamedTuple):
    kind: str
    weight: float = 1.0


class Lora(NamedTuple):
    source: str
    weight: float = 1.0


class Picture(NamedTuple):
    """A finished picture for the frame with this number."""

    frame: int
    path: str


class NamedPass(NamedTuple):
    """The layer, channels or file name that hold a pass."""

    role: str
    name: str


def _weighted(text: str) -> tuple[str, float]:
    found = re.fullmatch(r"(.+):(-?\d*\.?\d+)", text)
    return (found[1], float(found[2])) if found else (text, 1.0)


def _match(pattern: str, text: str, example: str) -> re.Match[str]:
    found = re.fullmatch(pattern, text.strip())
    if not found:
        raise SettingsError(f"{text!r} is not of the form {example}.")
    return found


def _size(text: str) -> tuple[int, int]:
    found = _match(r"(\d+)[xX](\d+)", text, "WxH, such as 512x288")
    return int(found[1]), int(found[2])


def _frames(text: str) -> tuple[int, int]:
    found = _match(r"(-?\d+)(?:-(-?\d+))?", text, "A-B, such as 10-20")
    return int(found[1]), int(found[2] or found[1])


def _rate(text: str) -> Fraction:
    return Fraction(_match(r"\d+(\.\d+|/[1-9]\d*)?", text, "24, 29.97 or 30000/1001")[0])


def _picture(text: str) -> Picture:
    found = _match(r"(-?\d+)[:=](.+)", text, "FRAME:FILE, such as 12:retouched.png")
    return Picture(int(found[1]), str(Path(found[2]).expanduser()))


def _named_pass(text: str) -> NamedPass:
    found = _match(r"(\w+)=(.+)", text, "ROLE=NAME, such as depth=Z")
    return NamedPass(found[1].lower(), found[2])


def _joined(separator: str) -> Callable[[tuple[Any, ...]], str]:
    return lambda parts: separator.join(map(str, parts))


def _setting(default: T, help: str, **metadata: Any) -> T:
    return field(default=default, metadata={"help": help, **metadata})


def flag(name: str) -> str:
    """The command line's name for a field."""
    return "--" + name.rstrip("_").replace("_", "-")


@dataclass(frozen=True)
class _Checked:
    """Takes a value in the command line's spelling too, and refuses one that is out of range."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is None:
                continue
            if spec.metadata.get("repeat"):
                items = [value] if isinstance(value, str | int | Control | Lora | NamedPass | Picture) else value
                value = tuple(_check(spec.name, item, **spec.metadata) for item in items)
            else:
                value = _check(spec.name, value, **spec.metadata)
            object.__setattr__(self, spec.name, value)


def _check(name: str, value: Any, **rules: Any) -> Any:
    if "parse" in rules:
        try:
            value = rules["parse"](value if isinstance(value, str) else rules.get("show", str)(value))
        except SettingsError as error:
            raise SettingsError(f"{flag(name)}: {error}") from None
    if "choices" in rules and value not in rules["choices"]:
        raise SettingsError(f"{flag(name)} is {value!r}; choose one of {', '.join(rules['choices'])}.")
    low, high = rules.get("bounds", (None, None))
    if low is not None and not all(low <= part <= high for part in (value if isinstance(value, tuple) else (value,))):
        raise SettingsError(f"{flag(name)} is {rules.get('show', str)(value)}; give a value from {low} to {high}.")
    return value


@dataclass(frozen=True)
class ShotSettings(_Checked):
    """How to read a shot, where its files leave a choice."""

    layer: str | None = _setting(None, "The Blender view layer, if the files hold several.")
    scene: str | None = _setting(None, "The scene, if the folder holds several.")
    flow: str = _setting("dis", "How to estimate motion when the shot has none.", choices=("dis", "raft"))
    flow_encoding: str | None = _setting(
        None, "How 16-bit PNG flow in a plain folder is encoded.", choices=("kitti", "vkitti", "tartanair")
    )
    focal: float | None = _setting(None, "Focal length in pixels, if the shot has no camera.", bounds=(1, 1e6))
    depth_model: str = _setting(
        "depth-anything/Depth-Anything-V2-Small-hf", "Estimates depth when the shot has none.", metavar="PATH|HUB_ID"
    )
    pass_: tuple[NamedPass, ...] = _setting(
        (),
        "Which layer, channels or file name hold depth, normal, flow or another pass. Repeat for several.",
        repeat=True,
        parse=_named_pass,
        show=_joined("="),
        metavar="ROLE=NAME",
    )
    flow_convention: str | None = _setting(None, "The axes, direction and units of the flow, if its files do not say.")


@dataclass(frozen=True)
class ModelSettings(_Checked):
    """Which networks to load, and where to run them."""

    model: str = _setting("sd15", "A preset (sd15, sdxl, sd15-fast, sdxl-fast, mini), a folder, a file or a hub id.")
    control: tuple[Control, ...] = _setting(
        (Control("depth"),),
        "What steers the picture: depth, normal or canny. Repeat to stack them.",
        repeat=True,
        parse=lambda text: Control(*_weighted(text)),
        show=_joined(":"),
        metavar="KIND[:WEIGHT]",
    )
    controlnet: tuple[str, ...] = _setting(
        (), "A ControlNet for each --control, in order (default: the model's own).", repeat=True, metavar="PATH|HUB_ID"
    )
    tiny_vae: str | None = _setting(None, "The fast autoencoder (default: the family's).", metavar="PATH|HUB_ID")
    lora: tuple[Lora, ...] = _setting(
        (),
        "A LoRA file or hub id. Repeat for several.",
        repeat=True,
        parse=lambda text: Lora(*_weighted(text)),
        show=_joined(":"),
        metavar="PATH[:WEIGHT]",
    )
    device: str | None = _setting(None, "cuda, cuda:1, mps or cpu (default: the best there is).")
    dtype: str | None = _setting(
        None, "Precision (default: what suits the device).", choices=("float32", "float16", "bfloat16")
    )
    safety_checker: bool = _setting(True, "Run the checkpoint's own safety checker, if it has one.")
    compile: bool = _setting(False, "Compile the networks: minutes at the start, then faster on a GPU.")

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds = [control.kind for control in self.control]
        if not kinds or len(set(kinds)) < len(kinds) or not set(kinds) <= set(CONTROL_KINDS):
            raise SettingsError(
                f"--control is {', '.join(kinds) or 'empty'}; give depth, normal or canny, each at most once, "
                "with an optional weight such as depth:0.8."
            )
        if self.controlnet and len(self.controlnet) != len(kinds):
            raise SettingsError(
                f"Got {len(self.controlnet)} --controlnet for {len(kinds)} --control; give one for each, in order."
            )


@dataclass(frozen=True)
class Settings(_Checked):
    """What to make of a shot. Frames are named by their numbers in the source."""

    prompt: str = _setting("", "What the picture should show.")
    negative_prompt: str = _setting("", "What it should not show.")
    method: str = _setting("paint", "How frames are made to agree.", choices=("paint", "noise-opt", "framewise"))
    seed: int = _setting(0, "Another seed gives another look.", bounds=(0, 2**63 - 1))
    steps: int | None = _setting(None, "Denoising steps (default: the model's; 10).", bounds=(1, 1000))
    guidance: float | None = _setting(None, "How hard to follow the prompt (default: the model's).", bounds=(0, 100))
    strength: float = _setting(1.0, "Below 1, start from the shot's own colour and keep its light.", bounds=(0.01, 1))
    size: tuple[int, int] | None = _setting(
        None,
        "The size the model works at (default: what suits it). Output has the shot's size.",
        parse=_size,
        show=_joined("x"),
        bounds=(16, MAX_SIDE),
        metavar="WxH",
    )
    frames: tuple[int, int] | None = _setting(
        None, "Write only these frames.", parse=_frames, show=_joined("-"), metavar="A-B"
    )
    fps: Fraction | None = _setting(
        None, "Frame rate (default: the source's, else 24).", parse=_rate, bounds=(0.01, 1000), metavar="N"
    )
    format: str | None = _setting(
        None,
        "File format (default: png for a folder, prores for .mov, else h264).",
        choices=("png", "png16", "exr", "h264", "prores"),
    )
    batch: int | None = _setting(None, "Pictures sampled at once (default: what suits the device).", bounds=(1, 256))
    keep_mask: str | None = _setting(None, "Numbered masks, white where the shot's own colour stays.", metavar="FOLDER")
    keep_index: tuple[int, ...] = _setting(
        (), "A Blender Object Index that keeps the shot's own colour.", repeat=True, bounds=(0, 32767), metavar="N"
    )

    root: int | None = _setting(None, "The frame that is painted first and sets the look.", method="paint")
    picture: tuple[Picture, ...] = _setting(
        (),
        "A finished picture for a frame, to carry through the shot.",
        method="paint",
        repeat=True,
        parse=_picture,
        show=_joined(":"),
        metavar="FRAME:FILE",
    )
    refine: float = _setting(
        0.0, "Repaint keyframes at the shot's size, this strongly; try 0.4.", method="paint", bounds=(0, 1)
    )

    noise: str = _setting(
        "shared", "One noise for all frames, or one each.", method="framewise", choices=("shared", "independent")
    )

    recipe: str = _setting(
        "paper", "The paper's recipe, or a faster one.", method="noise-opt", choices=("paper", "fast")
    )
    epochs: int | None = _setting(
        None, "Most epochs (default: the recipe's; 150).", method="noise-opt", bounds=(0, 100_000)
    )
    level: int | None = _setting(
        None, "Optimise the latent this many steps from clean.", method="noise-opt", bounds=(1, 1000), metavar="GAMMA"
    )
    every: int = _setting(
        1,
        "Optimise every K-th frame, and interpolate the rest.",
        method="noise-opt",
        bounds=(1, MAX_FRAMES),
        metavar="K",
    )
    window: int | None = _setting(
        None,
        "Compare each frame with S earlier ones (default: all).",
        method="noise-opt",
        bounds=(1, MAX_FRAMES),
        metavar="S",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frames and self.frames[0] > self.frames[1]:
            raise SettingsError(f"--frames {self.frames[0]}-{self.frames[1]} runs backwards; give the lower one first.")
        for spec in fields(self):
            method = spec.metadata.get("method", self.method)
            if method != self.method and getattr(self, spec.name) != spec.default:
                raise SettingsError(f"{flag(spec.name)} is for --method {method}, but the method is {self.method}.")
