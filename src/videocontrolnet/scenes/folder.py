"""Write any Shot in the plain folder layout."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from videocontrolnet.errors import OutputError
from videocontrolnet.shot import Shot


def save_shot(shot: Shot, folder: Path | str) -> None:
    """Write the passes that the shot has into a new or empty folder, numbered as the shot is.

    `depth/`, `normal/` (camera axes), `flow/` (N to N + 1) and `flow_backward/` (N to N - 1) hold float32 .npy files,
    [H,W] or [H,W,C]. `rgb/` and `occlusion/` (255 where hidden in the next frame) hold PNG files.
    """
    folder = Path(folder)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise OutputError(f"{folder} is not empty; save the shot to a new folder.")
        for t, number in enumerate(shot.numbers):
            for name, values in _passes(shot, t).items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                array = (values.permute(1, 2, 0) if values.ndim == 3 else values).contiguous().numpy()
                if array.dtype == np.uint8:
                    Image.fromarray(array).save(folder / name / f"{number:04d}.png")
                else:
                    np.save(folder / name / f"{number:04d}.npy", array)
    except OSError as error:
        raise OutputError(f"Cannot write the shot to {folder}: {error.strerror}. Choose another folder.") from error


def _passes(shot: Shot, t: int) -> dict[str, Tensor]:
    passes = {name: read(t) for name, read in (("depth", shot.depth), ("normal", shot.normal)) if name in shot.passes}
    if "colour" in shot.passes:
        passes["rgb"] = (shot.colour(t) * 255).round().byte()
    if t + 1 < len(shot):
        passes["flow"], visible = shot.forward(t)
        passes["occlusion"] = (~visible).byte() * 255
    if t > 0:
        passes["flow_backward"] = shot.backward(t).flow
    return passes
