"""One picture file's colour and pixel aspect, as the file says that it is shown."""

import re
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image, ImageOps

from videocontrolnet.output.stills import LARGEST, REC_709
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import colour, exr
from videocontrolnet.readers.files.arrays import IMAGES, read_array

CODE_POINTS = re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL)  # a PNG's primaries and transfer, which Pillow skips


def read_planes(file: Path, channels: Sequence[str] = ()) -> Array:
    """[3,H,W] sRGB in [0, 1], not premultiplied, black where quite transparent; or [4,H,W] with alpha."""
    planes = read_unclipped(file, channels)
    return planes.clip(0, 1, out=planes)


def read_unclipped(file: Path, channels: Sequence[str] = ()) -> Array:
    """`read_planes`, but an EXR file's colour goes on above 1, and below 0 outside sRGB's gamut."""
    if file.suffix.lower() == ".exr":
        header = exr.read_header(file)
        chroma = {"Y", *exr.CHROMA} <= set(channels or header.channels)
        values = _from_chroma(file, header) if chroma else read_array(file, channels)
        return from_linear(with_colour(values), header.chromaticities, clipped=False)
    values = with_colour(read_array(file))
    with Image.open(file) as image:
        return _as_shown(values, image, file) if values.dtype.kind == "u" else from_display(values)


def pixel_aspect(file: Path) -> float:
    """A pixel's width over its height, of a file whose header has been checked. 1 if it is within 0.5% of that."""
    aspect = exr.read_header(file).aspect if file.suffix.lower() == ".exr" else 1.0
    if file.suffix.lower() in IMAGES:
        with Image.open(file) as image:
            aspect = _stated_aspect(image)
    return aspect if 0.1 <= aspect <= 10 and abs(aspect - 1) > 0.005 else 1.0


def _stated_aspect(image: Image.Image) -> float:
    """Densities with no unit come from FFmpeg, which writes a pixel's width and height in their place."""
    pairs = {key: image.info.get(key, (0, 0)) for key in ("aspect", "jfif_density", "dpi")}
    keys = ("dpi",) if image.info.get("jfif_unit") else pairs
    key = next((key for key in keys if min(pairs[key]) > 0), None)
    across, down = map(float, pairs[key]) if key else (1, 1)
    turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return down / across if (key == "dpi") != turned else across / down


def from_display(values: Array) -> Array:
    """Whole or fractional sRGB values [3 or 4,H,W] with straight alpha, as planes."""
    if values.dtype.kind == "u":
        planes = values.astype(np.float32, order="C") / np.float32(np.iinfo(values.dtype).max)
    else:
        planes = _within(values.astype(np.float32, order="C"), 0, 1)
    if len(planes) > 3:
        planes[:3] *= planes[3] > 0
    return planes


def from_linear(values: Array, chromaticities: tuple[float, ...] = REC_709, clipped: bool = True) -> Array:
    """Scene-linear, premultiplied values [3 or 4,H,W], as planes."""
    planes = _within(values.astype(np.float32), -LARGEST, LARGEST)
    if len(planes) > 3 and not (planes[3] == 1).all():
        with np.errstate(all="ignore"):
            planes[:3] = np.where(planes[3] > 0, planes[:3] / planes[3], 0).clip(-LARGEST, LARGEST)
    planes[:3] = colour.encoded(colour.to_rec709(planes[:3], chromaticities))
    return planes.clip(0, 1, out=planes) if clipped else planes


def _from_chroma(file: Path, header: exr.Header) -> Array:
    """RGB, and perhaps alpha, of an EXR file that holds luminance and chroma."""
    channels = exr.read_channels(file, {"Y", "A", *exr.CHROMA} & set(header.channels))
    luminance, shares = channels["Y"].astype(np.float32), colour.to_xyz(header.chromaticities)[0][1]
    red, blue = ((channels[name] + 1) * luminance for name in exr.CHROMA)
    green = (luminance - shares[0] * red - shares[2] * blue) / shares[1]
    return np.stack([red, green, blue, *([channels["A"]] if "A" in channels else [])])


def with_colour(values: Array) -> Array:
    """Grey as three channels."""
    return values[[0, 0, 0, 1][: len(values) + 2]] if len(values) < 3 else values[:4]


def _as_shown(values: Array, image: Image.Image, file: Path) -> Array:
    """By the first that the file has of code points, a profile and a gamma, which is PNG's order."""
    profile = image.info.get("icc_profile")
    pixels = _straight(values, image).transpose(1, 2, 0)
    if points := _code_points(image, file):
        if not colour.is_srgb(*points):
            wide = np.ascontiguousarray(pixels, np.uint16) * (257 if pixels.itemsize == 1 else 1)
            frame = av.VideoFrame.from_ndarray(wide, "rgb48le" if len(values) == 3 else "rgba64le")
            frame.color_primaries, frame.color_trc = points
            pixels = colour.by_code_points(frame)
    elif profile and image.mode == "CMYK" and (transform := colour.profile_transform(profile)):
        inks = ImageOps.exif_transpose(image).convert(transform.input_mode)
        pixels = np.asarray(transform.apply(inks))
    elif profile:
        pixels = colour.by_profile(pixels, profile)
    elif "srgb" not in image.info:
        return _by_gamma(from_display(pixels.transpose(2, 0, 1)), image)
    return from_display(pixels.transpose(2, 0, 1))


def _straight(values: Array, image: Image.Image) -> Array:
    """A TIFF's colour may be premultiplied, and in 8 bits OpenCV makes it so."""
    extra = getattr(image, "tag_v2", {}).get(ExifTags.Base.ExtraSamples)
    if len(values) == 4 and (extra == (1,) or (extra == (2,) and values.itemsize == 1)):
        top = np.iinfo(values.dtype).max
        values[:3] = (values[:3] * (top / np.maximum(values[3], 1))).round().clip(0, top)
    return values


def _code_points(image: Image.Image, file: Path) -> tuple[int, int] | None:
    if image.format != "PNG":
        return None
    with file.open("rb") as stream:
        found = CODE_POINTS.search(stream.read(image.tile[0][2]))  # type: ignore[attr-defined]
    return (ord(found[1]), ord(found[2])) if found else None


def _by_gamma(planes: Array, image: Image.Image) -> Array:
    """A PNG's gAMA and cHRM. Programs write a gamma of 2.2 for sRGB."""
    gamma, points = image.info.get("gamma") or 1 / 2.2, image.info.get("chromaticity", ())
    chromaticities = (*points[2:], *points[:2]) if len(points) == 8 else REC_709
    if abs(2.2 * gamma - 1) > 0.02 or not colour.is_rec709(chromaticities):
        planes[:3] = colour.encoded(colour.to_rec709(planes[:3] ** (1 / gamma), chromaticities)).clip(0, 1)
    return planes


def _within(planes: Array, low: float, high: float) -> Array:
    """Clipped in place, with 0 for NaN."""
    np.copyto(planes, 0, where=np.isnan(planes))
    return planes.clip(low, high, out=planes)
