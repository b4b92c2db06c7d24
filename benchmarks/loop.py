"""The README's picture: a shot's depth control, framewise and paint, side by side.

python -m benchmarks.loop shots/plaza docs/loop.webp
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.quality import PROMPTS
from benchmarks.runs import Bench, Run, Setup
from benchmarks.shots import canonical
from videocontrolnet.geometry.controls import depth_image, inverse_depth_range

EVERY = 4  # frames
MILLISECONDS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shot")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--out", type=Path, default=Path("out-quality"), help="where benchmarks.quality keeps its runs")
    args = parser.parse_args()
    bench, run = Bench(Setup(args.out)), Run(canonical(args.shot), "paint", PROMPTS[0], 0)
    shot = bench.shot(run.shot)
    times, depth_range = tuple(range(0, len(shot), EVERY)), inverse_depth_range(shot.depth(0))
    folders, frames = [bench.make(run.framewise(times)), bench.make(run)], []
    for t in times:
        control = (depth_image(shot.depth(t), *depth_range) * 255).byte().movedim(0, -1).numpy()
        pictures = (np.asarray(Image.open(folder / f"{shot.numbers[t]:04}.png").convert("RGB")) for folder in folders)
        frames.append(Image.fromarray(np.hstack([control, *pictures])))
    frames[0].save(args.picture, save_all=True, append_images=frames[1:], duration=MILLISECONDS, loop=0, quality=85)


if __name__ == "__main__":
    main()
