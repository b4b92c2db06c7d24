"""Render a benchmark shot, with a Python that has bpy 4.5.

python -m benchmarks.scenes plaza shots/plaza
"""

import argparse
import os
import re
import sys
from pathlib import Path

import bpy

from benchmarks.scenes.long_shots import avenue, plaza, workshop
from benchmarks.scenes.rendering import begin, render_shot
from benchmarks.scenes.short_shots import (
    character,
    effects,
    foliage,
    interior,
    locked,
    turntable,
    turntable_orbit,
    zoom,
)

BUILDERS = (plaza, avenue, workshop, locked, interior, zoom, character, turntable, turntable_orbit, effects, foliage)
SCENES = {build.__name__: build for build in BUILDERS}


def frame_range(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)(?:-(\d+))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form A-B, such as 10-20")
    return int(found[1]), int(found[2] or found[1])


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.scenes",
        description=__doc__,
        epilog="\n".join(f"{name}: {build.__doc__}" for name, build in SCENES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scene", choices=SCENES)
    parser.add_argument("out", type=Path, help="a folder with no EXR files in it")
    parser.add_argument("--frames", type=frame_range, metavar="A-B", help="only these (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="of 256x144; 7.5 gives 1920x1080")
    args = parser.parse_args()
    if not args.scale > 0:
        parser.error("--scale must be positive")
    if any(args.out.glob("*.exr")) or any(args.out.glob("surface/*.exr")):
        parser.error(f"{args.out} holds a render already; remove it, or choose another folder")
    begin(args.scale)
    SCENES[args.scene]()
    length = bpy.context.scene.frame_end
    first, last = args.frames or (1, length)
    if not 1 <= first <= last <= length:
        print(f"{args.scene} has frames 1 to {length}; give --frames within those.", file=sys.stderr, flush=True)
        os._exit(2)
    render_shot(args.out, first, last)
    sys.stdout.flush()
    os._exit(0)  # bpy can hang while the interpreter shuts down


if __name__ == "__main__":
    main()
