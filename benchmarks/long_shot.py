"""Whether paint wears out: detail and colour at the end of a long shot, as ratios to those at its start, the root.

    python -m benchmarks.long_shot --shot orbit:0:300

The scene itself changes too, so the same ratios are given for framewise, on every fifth frame.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch

from benchmarks.quality import PROMPTS, shot_named
from videocontrolnet import Settings, load_model
from videocontrolnet.geometry.edges import bend, dilate, silhouettes
from videocontrolnet.methods import method_named
from videocontrolnet.methods.job import Job
from videocontrolnet.output.store import Store

END = 30  # frames


def look(shot, t, image):
    """A frame's detail on open surface, and its mean red, green and blue."""
    depth = shot.depth(t)
    surface = depth.isfinite() & ~dilate(silhouettes(depth), 4)
    return torch.cat([bend(image.cpu().mean(0, keepdim=True))[:, surface].mean(1), image.cpu().mean((1, 2))])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shot", default="orbit:0:300")
    parser.add_argument("--model", default="mini")
    args = parser.parse_args()
    shot, model = shot_named(args.shot), load_model(args.model)
    times = [*range(END), *range(len(shot) - END, len(shot))]
    for method, wanted, root in (("paint", times, shot.numbers[0]), ("framewise", times[::5], None)):
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(shot, model, Settings(prompt=PROMPTS[0], method=method, root=root), Store(Path(scratch)))
            looks = torch.stack([look(shot, *frame) for frame in method_named(method)(job, wanted)])
        first, last = (half.mean(0) for half in looks.chunk(2))
        ratios = dict(zip(("detail", "red", "green", "blue"), (last / first).tolist(), strict=True))
        print(json.dumps({"method": method} | {name: round(ratio, 2) for name, ratio in ratios.items()}), flush=True)


if __name__ == "__main__":
    main()
