"""Train the bundled model from a folder of textures. The same command resumes an interrupted run."""

import argparse
from pathlib import Path

import torch

from training.materials import material_files
from training.plan import Plan
from training.stages import run, start_logging


def parse(arguments: list[str] | None = None) -> Plan:
    parser = argparse.ArgumentParser(
        "python -m training", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("textures", type=Path, help="holds a folder of tiling JPEG or PNG files for each material")
    add("--work", type=Path, default=Path("build/training"), help="for renders and checkpoints")
    add("--output", type=Path, default=Path("build/mini"), help="the model folder to write")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu", help="to train on")
    add("--pictures", type=int, default=24576, help="renders to train on")
    add("--size", type=int, nargs=2, default=(256, 144), metavar=("W", "H"), help="of the renders")
    add("--batch", type=int, default=64, help="pictures a denoiser step; the autoencoders take half as many")
    add("--autoencoder-seconds", type=float, default=100, help="training time")
    add("--tiny-seconds", type=float, default=35, help="training time of the tiny autoencoder")
    add("--denoiser-seconds", type=float, default=590, help="training time of text encoder, UNet and ControlNet")
    options = parser.parse_args(arguments)
    names = material_files(options.textures)
    if not names or not all(name.isascii() and name.isalpha() for name in names):
        parser.error(f"{options.textures} must hold folders of pictures, each named by one word, such as brick/a.jpg")
    if any(side % 4 or side < 32 for side in options.size) or min(options.pictures, options.batch) < 1:
        parser.error("--size takes multiples of 4 from 32 up, and --pictures and --batch must be positive")
    return Plan(**vars(options) | {"size": tuple(options.size)})


if __name__ == "__main__":
    start_logging()
    run(parse())
