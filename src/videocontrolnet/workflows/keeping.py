"""Objects that stay as rendered: the shot's own colour over the generated frame.

A pixel on an object's outline is a mix, colour = a * object + (1 - a) * old background. Pasting it would leave a halo
of the old background, and a hard mask would leave steps. So both colours are taken from the unmixed pixels nearby, the
coverage a is read from the mix, and only the object's share is kept.
"""

from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.geometry.edges import dilate
from videocontrolnet.readers.files.pictures import open_pictures
from videocontrolnet.settings import Settings
from videocontrolnet.shot import Shot
from videocontrolnet.workflows.blacks import Blacks

GAMMA = 2.2  # a renderer mixes light, not sRGB values
REACH = 3  # pixels within which an outline looks for unmixed colours
SHAPE_ERROR = 0.15  # of a coverage that is guessed from the mask alone
DIMMEST_WHITE = 0.7  # Blender's default views save a mask's white at about 0.8
DITHER = 2.5 / 255  # and add noise to it
OUTLINE_CHUNK = 1 << 16  # outline pixels unmixed at once


class Keeper:
    """Lays footage's black, and what `keep_mask` and `keep_index` choose, over generated frames.

    Refuses bad choices when it is made.
    """

    files: tuple[Path, ...] = ()  # the masks

    def __init__(self, shot: Shot, settings: Settings) -> None:
        self._shot, self._indices = shot, settings.keep_index
        self._masks: _Masks | None = None
        self._blacks, self._unclipped = Blacks(shot, fades=settings.strength == 1), settings.format == "exr"
        if (settings.keep_mask or self._indices) and "colour" not in shot.passes:
            raise InputError(f"{shot.name} has no colour to keep; render it again with the Combined pass, or add rgb/.")
        if self._indices:
            _check_indices(shot, self._indices)
        if settings.keep_mask:
            self._masks = _Masks(Path(settings.keep_mask).expanduser(), shot, settings.frames)
            self.files = self._masks.files

    def __call__(self, t: int, image: Tensor) -> Tensor:
        """The generated frame [3,H,W], at the shot's size, with the kept objects over it.

        It is in [0, 1], but for kept objects that go to an EXR file.
        """
        image = self._blacks(t, image.clamp(0, 1))
        if not self._masks and not self._indices:
            return image
        shot = self._shot
        mask = self._masks.read(shot.numbers[t]) if self._masks else torch.zeros(image.shape[1:])
        for index in self._indices:
            mask = mask.masked_fill(shot.object_index(t) == index, 1)
        alpha = shot.alpha(t).to(image.device) if "alpha" in shot.passes else None
        colour = shot.unclipped_colour(t) if self._unclipped else shot.colour(t)
        result = composite(colour.to(image.device), mask.to(image.device), image, alpha)
        return result if self._unclipped else result.clamp_(0, 1)


def composite(colour: Tensor, mask: Tensor, image: Tensor, alpha: Tensor | None = None) -> Tensor:
    """`colour` [3,H,W] over `image` where `mask` [H,W] is 1. The mask may be hard, antialiased or feathered.

    `alpha` is the colour's own, which tells an outline's coverage against a transparent film.
    """
    full, empty = mask == 1, mask == 0
    soft = ~(full | empty)
    stepped = (full & dilate(empty, 1)) | (empty & dilate(full, 1))
    result = torch.where(full, colour, image)
    result[:, soft] = torch.lerp(_light(image[:, soft]), _light(colour[:, soft]), mask[soft]) ** (1 / GAMMA)
    outline = stepped | (soft & dilate(empty, 2) & dilate(mask > 0.75, 2))  # antialiased, not feathered
    for points in outline.nonzero().split(OUTLINE_CHUNK):
        y, x = points.T
        coverage, share = _unmix(colour, alpha, mask, outline | soft, points)
        light = share + (1 - coverage) * _light(image[:, y, x])
        result[:, y, x] = light.clamp(min=0) ** (1 / GAMMA)
    return result


def _light(values: Tensor) -> Tensor:
    return values.clamp(min=0) ** GAMMA


def _unmix(colour: Tensor, alpha: Tensor | None, mask: Tensor, mixed: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """For outline pixels [N,2] (y, x): the object's coverage [N], and its share [3,N] of their linear light."""
    steps = torch.arange(-REACH, REACH + 1, device=mask.device)
    offsets = torch.cartesian_prod(steps, steps)
    y, x = ((points[:, axis, None] + offsets[:, axis]).clamp(0, mask.shape[axis] - 1) for axis in (0, 1))
    squared_distance, centre = offsets.square().sum(1), len(offsets) // 2
    light = _light(colour[:, y, x])  # [3,N,K]
    if alpha is not None:
        light = torch.cat([light * alpha[y, x], alpha[None, y, x]])
    near, own = mask[y, x], light[..., centre]

    # Mixed pixels count only where there is no other: in a thin object, or a narrow gap.
    weight = torch.exp(-squared_distance / 2) * torch.where(mixed[y, x], 1e-3, 1.0)
    front, front_variance = _moments(light, weight * near**4)
    back, back_variance = _moments(light, weight * (1 - near) ** 4)

    # Each channel tells the coverage as far as the colours differ by more than their texture; the mask does the rest.
    given = near[:, centre]  # only a guess even if it is soft: a saved mask has often been through a view transform
    shape = torch.where((given > 0) & (given < 1), given, near @ torch.softmax(-squared_distance / 0.7, 0))
    contrast, doubt = front - back, shape**2 * front_variance + (1 - shape) ** 2 * back_variance
    told, weight = ((own - back) * contrast / doubt).sum(0), (contrast.square() / doubt).sum(0)
    measured = (told + shape / SHAPE_ERROR**2) / (weight + 1 / SHAPE_ERROR**2)
    coverage = measured.clamp((shape - 0.4).clamp(min=0), (shape + 0.4).clamp(max=1))

    # What the two colours leave unexplained is texture, and belongs to each as much as it can vary in this pixel.
    texture = own - torch.lerp(back, front, coverage)
    ours, theirs = coverage**2 * front_variance, (1 - coverage) ** 2 * back_variance
    return coverage, (coverage * front + texture * ours / (ours + theirs))[:3]


def _moments(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean and variance [C,N] of values [C,N,K]. Even a flat colour is given some variance, for noise."""
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1e-30)
    mean = (values * weight).sum(-1)
    return mean, ((values - mean[..., None]).square() * weight).sum(-1) + (0.03 * mean + 0.001) ** 2


def _check_indices(shot: Shot, indices: tuple[int, ...]) -> None:
    if "object_index" not in shot.passes:
        raise InputError(
            f"--keep-index needs the Object Index pass, which {shot.name} lacks; "
            "turn on View Layer > Passes > Data > Object Index in Cycles, or give --keep-mask."
        )
    seen: set[int] = set()
    for t in range(len(shot)):
        seen.update(shot.object_index(t).unique().tolist())
        if seen.issuperset(indices):
            return
    raise SettingsError(
        f"--keep-index is {min(set(indices) - seen)}, but {shot.name} shows only {', '.join(map(str, sorted(seen)))}; "
        "give one of those, or set the object's Relations > Pass Index and render the shot again."
    )


class _Masks:
    """Numbered pictures or a video, white where the colour stays."""

    def __init__(self, path: Path, shot: Shot, frames: tuple[int, int] | None) -> None:
        self._pictures = pictures = open_pictures(path, shot.size)
        self._places = {number: place for place, number in enumerate(pictures.numbers)}
        self.files = pictures.files
        if pictures.size != shot.size:
            raise InputError(
                f"The masks in {path} are {pictures.size[0]}x{pictures.size[1]}, but {shot.name} is "
                f"{shot.size[0]}x{shot.size[1]}; save them at the shot's size."
            )
        wanted = [number for number in shot.numbers if not frames or frames[0] <= number <= frames[1]]
        if missing := [number for number in wanted if number not in self._places]:
            raise InputError(
                f"{path} has no mask for frame {missing[0]}: it holds {pictures.numbers[0]} to {pictures.numbers[-1]}. "
                f"Give one for each of the frames {wanted[0]} to {wanted[-1]}, numbered as in {shot.name}."
            )
        if not any(self.read(number).any() for number in pictures.numbers):
            raise InputError(f"Every mask in {path} is black, so nothing would be kept; make what stays white.")

    def read(self, number: int) -> Tensor:
        planes = torch.from_numpy(self._pictures.planes(self._places[number]))
        mask = planes[:3].amax(0) * (planes[3] if len(planes) > 3 else 1)
        white = peak if (peak := float(mask.max())) > DIMMEST_WHITE else 1.0
        return torch.where(mask < DITHER, 0, torch.where(mask > white - DITHER, 1, mask / white))
