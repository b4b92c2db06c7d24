"""The commands, each timed from start to exit in a fresh process, with the bundled model.

    python -m benchmarks.scenes plaza plaza-1080 --scale 7.5 --frames 1-9
    python -m benchmarks.commands plaza-1080 [--frames 1000] [--only check preview]

The long shot plays the first frames of a Blender render, in multilayer EXR files, there and back again and again. Its
files are hard links to a few, so the disk's speed hardly counts. The other inputs are generated. Every row starts with
an empty cache, unless it says "again". It needs Linux.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import OpenEXR

from videocontrolnet import generate_shot
from videocontrolnet.output.kept import SETTLED
from videocontrolnet.scenes import save_shot

SWING = 9  # frames of the render that the long shot is made of
FPS = 24
MINI = "--model mini --prompt brick"


class Case(NamedTuple):
    name: str  # for --only
    what: str
    commands: tuple[str, ...]  # they share a cache, and each after the first is "again"
    before: str = ""  # a command that is not timed


def cases(frames: int, seconds: int) -> list[Case]:
    long, one = f"{frames:,} frames", f"render long {MINI} --frames 5-5"
    return [
        Case("start", "1 frame, 256x144", (f"render small {MINI} --method framewise --frames 1-1 -o first",)),
        Case("check", long, ("check long",)),
        Case("preview", long, (f"preview long {MINI} --looks 1 -o looks.png",)),
        Case("framewise", long, tuple(f"{one} --method framewise --seed {n} -o framewise{n}" for n in (1, 2))),
        Case("paint", long, tuple(f"{one} --seed {n} -o paint{n}" for n in (1, 2))),
        Case("video", f"{seconds} s of 720p", (f"render clip.mp4 {MINI} --control canny -o video.mp4",)),
        Case("eval", "48 frames, 256x144", ("eval scored --shot small",), f"render small {MINI} -o scored"),
        Case("eval", "12 frames of the long shot", ("eval long --shot long --frames 1-12",)),
        Case("batch", "4 runs of 48 frames", (f"batch small {MINI} --prompt snow --seed 0 --seed 1 -o batch",)),
        Case(
            "noise-opt",
            "4 frames, 256x144",
            (f"render short {MINI} --method noise-opt --epochs 2 --steps 4 -o optimised",),
        ),
    ]


def write_swing(render: Path, folder: Path, frames: int) -> None:
    """A shot of that length, whose vectors are true of its frames in their new order."""
    files = sorted(render.glob("*.exr"))[:SWING]
    if len(files) < 2:
        sys.exit(f"{render} must hold two or more frames as multilayer EXR files.")
    cycle = [*range(len(files)), *range(len(files) - 2, 0, -1)]
    folder.mkdir()
    for t in range(frames):
        file, place = folder / f"{t + 1:05}.exr", t % len(cycle)
        if t < len(cycle):
            before, own, after = (cycle[(place + step) % len(cycle)] for step in (-1, 0, 1))
            _write_frame(files[own], file, turn_back=before > own, turn_forward=after < own)
        else:
            os.link(folder / f"{place + 1:05}.exr", file)


def _write_frame(source: Path, file: Path, turn_back: bool, turn_forward: bool) -> None:
    """Blender's XY lead to the frame before, and ZW from the next, so either half is minus the other once turned."""
    exr = OpenEXR.File(str(source), separate_channels=True)
    channels = {name: channel.pixels for name, channel in exr.channels().items()}
    vector = next(name.removesuffix("W") for name in channels if name.endswith("Vector.W"))
    swaps = [*(("XZ", "YW") if turn_back else ()), *(("ZX", "WY") if turn_forward else ())]
    channels |= {vector + new: -channels[vector + old] for new, old in swaps}
    header = {key: value for key, value in exr.header().items() if key not in ("channels", "Frame")}
    OpenEXR.File(header, channels).write(str(file))


def write_clip(file: Path, frames: int) -> None:
    shot = generate_shot("drift", frames, (640, 360))
    with av.open(file, "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast"}, width=1280, height=720)
        for t in range(frames):
            pixels = cv2.resize((shot.colour(t) * 255).byte().movedim(0, -1).numpy(), (1280, 720))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def prepare(folder: Path, words: set[str], options: argparse.Namespace) -> None:
    """The inputs that are among those words."""
    if "long" in words:
        write_swing(options.render, folder / "long", options.frames)
    if "clip.mp4" in words:
        write_clip(folder / "clip.mp4", FPS * options.seconds)
    for name, frames in {"small": 48, "short": 4}.items():
        if name in words:
            save_shot(generate_shot("drift", frames), folder / name)
    time.sleep(SETTLED)  # what was read of files that are newer is never kept


def run(command: str, folder: Path, cache: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    words, began = [sys.executable, "-m", "videocontrolnet", *shlex.split(command)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(words, cwd=folder, env=os.environ | {"VCN_CACHE": str(cache)}, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            log.seek(0)
            sys.exit(f"vcn {command} failed:\n{log.read()}")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def rows(chosen: list[Case], folder: Path) -> Iterator[str]:
    yield "| Command | Input | Seconds | CPU seconds | Peak memory, MB |\n" + "|---" * 5 + "|"
    for index, case in enumerate(chosen):
        cache = folder / f"cache{index}"
        if case.before:
            run(case.before, folder, cache)
        for again, command in enumerate(case.commands):
            seconds, cpu, memory = run(command, folder, cache)
            shown = command.replace(f" {MINI}", "").partition(" -o ")[0]
            yield f"| `vcn {shown}` | {case.what}{', again' * again} | {seconds:.1f} | {cpu:.1f} | {memory:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("render", type=Path, help="a folder of Blender's multilayer EXR files")
    parser.add_argument("--frames", type=int, default=1000, help="of the long shot; at least 12")
    parser.add_argument("--seconds", type=int, default=2, help="of the video")
    parser.add_argument("--only", nargs="+", choices=list(dict.fromkeys(case.name for case in cases(0, 0))))
    options = parser.parse_args()
    chosen = [case for case in cases(options.frames, options.seconds) if case.name in (options.only or [case.name])]
    with tempfile.TemporaryDirectory() as folder:
        words = {word for case in chosen for word in case.commands[0].split()}
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a command's peak starts from this process's
            pool.submit(prepare, Path(folder), words, options).result()
        for row in rows(chosen, Path(folder)):
            print(row, flush=True)


if __name__ == "__main__":
    main()
