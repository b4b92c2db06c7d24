"""Two one-thread ranks against one, on the SD 1.5 architecture.

    python -m benchmarks.architectures sd15 FOLDER
    python -m benchmarks.ranks FOLDER [--methods framewise paint noise-opt]

It starts torchrun itself. Each rank loads the model and warms up first; then rank 0 renders alone while rank 1 sleeps,
and then both render. The clock covers all of `render`. The picture is small to save time, and the batch is 1, as it is
on a CPU at SD 1.5's own size. It needs two free cores and 14 GB.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from videocontrolnet import generate_shot, load_model, render
from videocontrolnet.apps.environment import tune_environment
from videocontrolnet.scenes import save_shot
from videocontrolnet.team import Team

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", "VCN_CACHE": "off"}
# The kind and length of shot, and the method's settings.
CASES = {
    "framewise": ("pan", 6, {}),
    "paint": ("orbit", 240, {}),
    "noise-opt": ("drift", 4, {"epochs": 1}),
}


def difference(first: Path, second: Path) -> int:
    """The largest, in 8-bit levels."""
    pairs = [
        [np.asarray(Image.open(each / file.name), int) for each in (first, second)] for file in first.glob("*.png")
    ]
    return max(np.abs(one - other).max() for one, other in pairs)


def compare(options: argparse.Namespace, team: Team, folder: Path) -> None:
    torch.set_num_threads(1)
    size = tuple(options.size)
    common = {"model": load_model(options.model, device="cpu", dtype="float32"), "prompt": "brick", "batch": 1}
    common |= {"size": size, "steps": options.steps}
    render(generate_shot("drift", 1, size), folder / f"warm{team.rank}", method="framewise", **common)
    if team.rank == 0:
        print("| Method | Frames | One rank, s | Two ranks, s | Speed-up | Largest difference |\n" + "|---" * 6 + "|")
    for method in options.methods:
        (kind, frames, settings), shot, seconds = CASES[method], folder / method, []
        if team.rank == 0:
            save_shot(generate_shot(kind, frames * options.scale, size), shot)
        outs = [folder / f"{method}-{ranks}" for ranks in (1, 2)]
        for out, workers in zip(outs, (Team(), team), strict=True):
            team.wait()
            start = time.perf_counter()
            if team.rank < workers.size:
                render(shot, out, method=method, team=workers, **common, **settings)
            seconds.append(time.perf_counter() - start)
        if team.rank == 0:
            one, two = seconds
            cells = f"{frames * options.scale} | {one:.1f} | {two:.1f} | {one / two:.2f} | {difference(*outs)}/255"
            print(f"| `{method}` | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--methods", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--size", type=int, nargs=2, default=[96, 56])
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the shots' lengths")
    options = parser.parse_args()
    if "WORLD_SIZE" not in os.environ:
        tune_environment()
        launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "-m", "benchmarks.ranks"]
        sys.exit(subprocess.call([*launch, *sys.argv[1:]], env=os.environ | ONE_THREAD))
    with Team.join() as team, tempfile.TemporaryDirectory() as folder:
        compare(options, team, Path(team.first(lambda: folder)))
        team.wait()


if __name__ == "__main__":
    main()
