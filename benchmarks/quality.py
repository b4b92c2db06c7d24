"""The quality table: each method's scores as ratios to framewise, over shots and seeds.

    python -m benchmarks.quality --model mini --out quality/

A shot is a path, or KIND[:SEED[:FRAMES]] for a generated one. Finished runs in --out are not made again.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from PIL import Image

from benchmarks import medm
from benchmarks.handicaps import HANDICAPS
from videocontrolnet import Settings, evaluate, generate_shot, load_model, open_shot
from videocontrolnet.methods import method_named, paint
from videocontrolnet.methods.job import Job
from videocontrolnet.output.store import Store
from videocontrolnet.scenes import KINDS

SHOTS = ("orbit", "pan", "dolly-in", "dolly-out", "crossing", "thin")
PROMPTS = ("brick, grass, sunset", "wood, paving, blue sky", "stone, sand, blue sky")  # taken in turn by seed
FIGURES = ("flicker", "drift", "epe", "detail", "detail_worst", "ghosts", "outline")
loaded = cache(load_model)


def shot_named(name, size=(256, 144)):
    kind, *numbers = name.split(":")
    if kind not in KINDS:
        return open_shot(name)
    seed, frames = (*map(int, numbers), *(0, 24)[len(numbers) :])
    return generate_shot(kind, frames, size, seed)


def save_frames(frames, numbers, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in zip(numbers, frames, strict=True):
        Image.fromarray((image * 255).round().byte().movedim(0, -1).cpu().numpy()).save(folder / f"{number:04}.png")


def run(args, case):
    """One method's scores on one shot with one seed."""
    name, seed, handicap, method = case
    folder = args.out / Path(name).name.replace(":", "-") / f"{method}-{handicap}-{seed}"
    if not (folder / "scores.json").exists():
        torch.set_num_threads(max(1, os.cpu_count() // args.jobs))
        shot, model = shot_named(name), HANDICAPS[handicap](loaded(args.model, device=args.device))
        settings = Settings(prompt=args.prompt or PROMPTS[seed % len(PROMPTS)], seed=seed)
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(shot, model, settings, Store(Path(scratch)))
            frames = (medm.frames if method == "medm" else method_named(method))(job, range(len(shot)))
            save_frames((image for _, image in frames), shot.numbers, folder)
            sampled = paint.plan_for(job).painted / len(shot) if method == "paint" else 1
        (folder / "scores.json").write_text(json.dumps(asdict(evaluate(folder, shot)) | {"sampled": sampled}))
        print(*case, file=sys.stderr, flush=True)
    return json.loads((folder / "scores.json").read_text())


def row(label, pairs):
    """A line of the table from pairs of a method's scores and framewise's."""
    ratios = [[own[name] / base[name] for own, base in pairs if own[name] and base[name]] for name in FIGURES]
    ratios += [[own[name] / own["detail"] for own, _ in pairs if own[name]] for name in ("flicker", "drift")]
    ratios.append([own["sampled"] for own, _ in pairs])
    return f"| {label} | " + " | ".join(f"{fmean(values):.2f}" if values else "-" for values in ratios) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--out", type=Path, default=Path("out-quality"))
    parser.add_argument("--shots", nargs="+", default=SHOTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    parser.add_argument("--methods", nargs="+", default=("paint", "medm"), choices=("paint", "medm", "noise-opt"))
    parser.add_argument("--handicaps", nargs="+", default=("none",), choices=HANDICAPS)
    parser.add_argument("--prompt", help="for every run (default: one for each seed)")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    args = parser.parse_args()

    cases = list(product(args.shots, args.seeds, args.handicaps, ("framewise", *args.methods)))
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        scores = dict(zip(cases, pool.map(partial(run, args), cases), strict=True))
    columns = ("", *FIGURES, "flicker / own detail", "drift / own detail", "frames sampled")
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for handicap, method in product(args.handicaps, args.methods):
        label = method if handicap == "none" else f"{method}, {handicap}"
        pairs = {
            shot: [(scores[shot, s, handicap, method], scores[shot, s, handicap, "framewise"]) for s in args.seeds]
            for shot in args.shots
        }
        print(row(f"**{label}**", [pair for some in pairs.values() for pair in some]))
        for shot, some in pairs.items():
            print(row(Path(shot).name, some))


if __name__ == "__main__":
    main()
