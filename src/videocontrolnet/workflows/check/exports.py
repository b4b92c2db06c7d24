"""A shot as the methods will see it: drawn on one sheet, or written as arrays."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from videocontrolnet.errors import OutputError
from videocontrolnet.geometry.controls import control_image, inverse_depth_range
from videocontrolnet.output.side_file import SideFile
from videocontrolnet.progress import Progress, Report, ignore
from videocontrolnet.readers.derive.completion import complete
from videocontrolnet.readers.fields import Array, rescale, size_within
from videocontrolnet.shot import Shot

MARK = "vcn check"  # in our own files, which may be replaced without asking
TILE_PIXELS = 384 * 216
CAPTION = 16  # pixels


def check_target(file: Path, suffix: str, shot: Shot, overwrite: bool) -> SideFile:
    if file.suffix.lower() != suffix:
        raise OutputError(f"{file} does not end in {suffix}; give a {suffix} file.")
    return SideFile(file, overwrite, shot.files, own=_is_ours)


def _is_ours(file: Path) -> bool:
    try:
        if file.suffix.lower() == ".npz":
            with zipfile.ZipFile(file) as archive:
                return archive.comment == MARK.encode()
        with Image.open(file) as image:
            return image.info.get("Software") == MARK and image.info.get("Checksum") == _checksum(image)
    except (OSError, zipfile.BadZipFile):
        return False


def _checksum(sheet: Image.Image) -> str:
    """Tells a sheet that was drawn on, in a program that keeps its tags."""
    return f"{zlib.crc32(sheet.tobytes()):08x}"


def write_arrays(shot: Shot, file: SideFile, report: Report = ignore) -> None:
    """An .npz of flow [T-1,H,W,2], visible [T-1,H,W], depth [T,H,W], cut [T-1] and frames [T], a frame at a time."""
    count, shape = len(shot), shot.size[::-1]
    arrays: dict[str, tuple[tuple[int, ...], str, Callable[[int], object]]] = {
        "flow": ((count - 1, *shape, 2), "<f4", lambda t: shot.forward(t).flow.permute(1, 2, 0).numpy()),
        "visible": ((count - 1, *shape), "|b1", lambda t: shot.forward(t).visible.numpy()),
        "depth": ((count, *shape), "<f4", lambda t: shot.depth(t).numpy()),
        "cut": ((count - 1,), "|b1", shot.cut),
        "frames": ((count,), "<i8", shot.numbers.__getitem__),
    }
    if "depth" not in shot.passes:
        del arrays["depth"]
    with file.replacing() as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.comment = MARK.encode()
        for name, (extent, kind, read) in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, {"descr": kind, "fortran_order": False, "shape": extent})
                for t in range(extent[0]):
                    member.write(np.asarray(read(t), kind).tobytes())
                    report(Progress(f"Exporting {name}", t + 1, extent[0]))


def write_sheet(shot: Shot, frames: Sequence[int], file: SideFile) -> None:
    """A row for each t: colour, the controls that need no model, flow and visibility."""
    shot = complete(shot, ["normal"]) if "depth" in shot.passes else shot
    width, height = size_within((shot.size[0] * 64, shot.size[1] * 64), TILE_PIXELS)
    rows = [_tiles(shot, t, (width, height)) for t in frames]
    sheet = Image.new("RGB", (max(map(len, rows)) * (width + 2), len(rows) * (height + CAPTION)), (32, 32, 32))
    for row, (t, tiles) in enumerate(zip(frames, rows, strict=True)):
        for column, (caption, tile) in enumerate(tiles.items()):
            left, top = column * (width + 2), row * (height + CAPTION)
            pixels = (rescale(np.ascontiguousarray(tile, np.float32), (width, height)).clip(0, 1) * 255).round()
            sheet.paste(Image.fromarray(pixels.astype(np.uint8).transpose(1, 2, 0)), (left, top + CAPTION))
            ImageDraw.Draw(sheet).text((left + 3, top + 2), f"{shot.numbers[t]}: {caption}", "white")
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Software", MARK)
    tags.add_text("Checksum", _checksum(sheet))
    with file.replacing() as partial:
        sheet.save(partial, "PNG", pnginfo=tags)


def _tiles(shot: Shot, t: int, size: tuple[int, int]) -> dict[str, Array]:
    tiles = {"colour": shot.colour(t).numpy()} if "colour" in shot.passes else {}
    span = inverse_depth_range(shot.depth(t)) if "depth" in shot.passes else (0.0, 0.0)
    for kind in ("depth", "normal", "canny"):
        if shot.passes & ({"colour", "depth"} if kind == "canny" else {kind}):
            tiles[f"{kind} control"] = control_image(shot, t, kind, min(size, shot.size), span).numpy()
    if t + 1 < len(shot):
        flow, visible = (field.numpy() for field in shot.forward(t))
        speed, angle = cv2.cartToPolar(rescale(flow[0], size), rescale(flow[1], size), angleInDegrees=True)
        most = max(float(np.quantile(speed, 0.99)), 0.1)
        wheel = cv2.cvtColor(cv2.merge([angle, (speed / most).clip(0, 1), np.ones_like(speed)]), cv2.COLOR_HSV2RGB)
        tiles[f"flow (red is right, full colour is {most:.1f} px)"] = wheel.transpose(2, 0, 1)
        tiles["visible in the next frame (white)"] = np.stack([visible] * 3)
    return tiles
