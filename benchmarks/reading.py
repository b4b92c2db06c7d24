"""How truly and how fast a shot is read.

    python -m benchmarks.reading [SHOT]

Times are CPU seconds a frame. If SHOT.truth.npz lies beside the shot, as it does beside the default one, the flow,
depth and visibility are scored against it.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from tests.readers.samples import SHOT, scores
from videocontrolnet.readers import open_shot


def visit(shot):
    start = time.process_time()
    for t in range(len(shot) - 1):
        shot.forward(t), shot.backward(t + 1)
        if "depth" in shot.passes:
            shot.depth(t)
    return (time.process_time() - start) / len(shot)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shot", nargs="?", type=Path, default=SHOT)
    path = parser.parse_args().shot
    start = time.process_time()
    shot = open_shot(path)
    opening = (time.process_time() - start) / len(shot)
    print(f"{len(shot)} frames of {shot.size[0]}x{shot.size[1]}")
    print(f"first visit {opening + visit(shot):.3f} s, later visits {visit(shot):.3f} s")
    truth = path.with_name(f"{path.name}.truth.npz")
    for name, value in scores(shot, np.load(truth)).items() if truth.exists() else ():
        print(f"{name:<10}{value:.4f}")


if __name__ == "__main__":
    main()
