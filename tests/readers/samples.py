"""Writing the files that users bring, and holding what is read against truth."""

import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import OpenEXR

SHOT = Path(__file__).resolve().parents[1] / "data" / "shot"
TRUTH = SHOT.with_suffix(".truth.npz")


def blender_frames():
    """The sample's channels, such as "Depth.Z", for each frame."""
    files = [OpenEXR.File(str(file), separate_channels=True) for file in sorted(SHOT.iterdir())]
    return [
        {name.split(".", 1)[1]: channel.pixels.astype(np.float32) for name, channel in file.channels().items()}
        for file in files
    ]


def write_exr(file, channels, **header):
    file.parent.mkdir(parents=True, exist_ok=True)
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage, **header}
    OpenEXR.File(header, {name: np.ascontiguousarray(values) for name, values in channels.items()}).write(str(file))


def write_multilayer(folder, frames, name="{:04d}.exr", numbers=None, layer="ViewLayer", **header):
    for number, frame in zip(numbers or range(1, len(frames) + 1), frames, strict=True):
        write_exr(folder / name.format(number), {f"{layer}.{key}": values for key, values in frame.items()}, **header)
    return folder


def write_png(file, pixels):
    """[H,W] or [H,W,C] with the channels in R, G, B, A order."""
    file.parent.mkdir(parents=True, exist_ok=True)
    ordered = pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    file.write_bytes(cv2.imencode(file.suffix.lower(), ordered)[1])


def write_array(file, values):
    """[H,W] or [H,W,2] floats, in the format that the suffix names."""
    file.parent.mkdir(parents=True, exist_ok=True)
    height, width = values.shape[:2]
    padded = values if values.ndim == 2 else np.dstack([values, np.zeros((height, width))]).astype(np.float32)
    match file.suffix.lower():
        case ".npy":
            with file.open("wb") as stream:
                np.save(stream, values)
        case ".npz":
            np.savez_compressed(file, values)
        case ".flo" | ".dpt":
            file.write_bytes(struct.pack("<fii", 202021.25, width, height) + values.astype("<f4").tobytes())
        case ".pfm":
            header = f"{'Pf' if values.ndim == 2 else 'PF'} \n{width} {height} \n-1.0\n"
            file.write_bytes(header.encode() + padded[::-1].astype("<f4").tobytes())
        case ".exr":
            write_exr(file, {"Z": values} if values.ndim == 2 else dict(zip("RGB", cv2.split(padded), strict=True)))


def encode_flow(flow, encoding, valid=None):
    height, width = flow.shape[:2]
    valid = np.ones((height, width)) if valid is None else valid
    if encoding == "vkitti":
        planes = np.dstack([(flow / [width - 1, height - 1] + 1) * 65535 / 2, valid * 65535])
    else:
        planes = np.dstack([flow * 64 + 32768, valid if encoding == "kitti" else 1 - valid])
    return np.rint(planes[..., ::-1] if encoding == "tartanair" else planes).astype(np.uint16)


def rewrite(folder, change, suffix=".npy"):
    """Pass each .npy file of a folder through a function, and save it in another format."""
    for file in sorted(folder.iterdir()):
        values = change(np.load(file))
        file.unlink()
        (write_png if suffix == ".png" else write_array)(file.with_suffix(suffix), values)


def remove(folder, *names):
    for name in names:
        shutil.rmtree(folder / name)
    return folder


def hwc(tensor):
    return tensor.permute(1, 2, 0).numpy()


def flow_error(motion, truth, where=None):
    error = (motion.flow - truth.flow).norm(dim=0)
    return float(error.mean() if where is None else error[where].mean())


def caught_and_dropped(visible, truth):
    visible, truth = np.asarray(visible), np.asarray(truth)
    return 1 - visible[~truth].mean(), 1 - visible[truth].mean()


def scores(shot, truth):
    """A shot against a Blender truth file. Hidden pixels leave out those that only go out of the picture."""
    pairs = range(len(shot) - 1)
    flow, visible = (
        np.stack([hwc(shot.forward(t).flow) for t in pairs]),
        np.stack([shot.forward(t).visible for t in pairs]),
    )
    depth, true_depth = np.stack([shot.depth(t) for t in range(len(shot))]), truth["depth"].astype(np.float32)
    error, sky = np.linalg.norm(flow - truth["flow"], axis=-1), np.isinf(true_depth)
    height, width = depth.shape[1:]
    arrival = truth["flow"] + np.dstack(np.meshgrid(np.arange(width), np.arange(height)))
    stays = ((arrival >= -0.5) & (arrival < [width - 0.5, height - 0.5])).all(-1) & ~truth["cut"][:, None, None]
    return {
        "interior": error[truth["interior"][:-1]].mean(),
        "outline": error[~truth["interior"][:-1] & ~sky[:-1]].mean(),
        "sky": error[sky[:-1]].mean() if sky.any() else 0,
        "sky_mask": (np.isinf(depth) != sky).mean(),
        "depth": np.median(np.abs(depth[truth["interior"]] / true_depth[truth["interior"]] - 1)),
        "caught": 1 - visible[stays & ~truth["visible"]].mean(),
        "dropped": 1 - visible[truth["visible"]].mean(),
    }


def assert_true_to(shot, truth=None):
    truth = np.load(TRUTH) if truth is None else truth
    found = scores(shot, truth)
    assert [shot.cut(t) for t in range(len(shot) - 1)] == truth["cut"].tolist()
    assert found["interior"] < 0.01 and found["outline"] < 0.06 and found["sky"] < 0.03, found
    assert found["sky_mask"] < 1e-3 and found["depth"] < 0.003, found
    assert found["caught"] > 0.9 and found["dropped"] < 0.02, found
