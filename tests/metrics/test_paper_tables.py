import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import pytest

from benchmarks import paper_tables
from videocontrolnet.scenes import generate_shot

SIZE = np.array([48, 32])


def test_the_papers_tables_agree_with_its_printed_means():
    for column, (dataset, control) in enumerate(paper_tables.PAPER_SPEED_COLUMNS):
        printed = paper_tables.PAPER_SPEED["noise-opt"][column]
        assert fmean(paper_tables.PAPER_EPE[dataset]["VCN", control]) == pytest.approx(printed, abs=0.01)
    assert fmean(paper_tables.PAPER_EPE[paper_tables.VKITTI]["animation", ""]) == pytest.approx(25.69, abs=0.01)


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else cv2.imencode(".png", content)[1].tobytes())


def write_data_sets(root):
    """Three frames in the layouts of Sintel and of Virtual KITTI 1.3.1."""
    shot, header = generate_shot("orbit", 3, tuple(SIZE.tolist())), b"PIEH" + SIZE.astype("<i4").tobytes()
    for t in range(3):
        colour = np.uint8(shot.colour(t).permute(1, 2, 0).numpy()[..., ::-1] * 255)
        depth = shot.depth(t).numpy()
        put(root / f"sintel/training/final/alley_1/frame_{t + 1:04d}.png", colour)
        put(root / f"sintel/training/depth/alley_1/frame_{t + 1:04d}.dpt", header + depth.clip(0, 1e11).tobytes())
        put(root / f"vkitti/vkitti_1.3.1_rgb/0002/clone/{t:05d}.png", colour)
        put(root / f"vkitti/vkitti_1.3.1_depthgt/0002/clone/{t:05d}.png", np.uint16((100 * depth).clip(0, 65535)))
        if t < 2:
            flow = shot.forward(t).flow.permute(1, 2, 0).numpy()
            put(root / f"sintel/training/flow/alley_1/frame_{t + 1:04d}.flo", header + flow.tobytes())
            coded = np.uint16(np.dstack([(flow / (SIZE - 1) + 1) * 65535 / 2, np.ones_like(depth)]).round())
            put(root / f"vkitti/vkitti_1.3.1_flowgt/0002/clone/{t:05d}.png", coded[..., ::-1])
    rows = [f"{t} 0 Car 0 0 0 0 0 29 29 {'0 ' * 10}1 Car 0 Sedan Black\n" for t in range(9)]
    put(root / "vkitti/vkitti_1.3.1_motgt/0002_clone.txt", "".join(rows).encode())
    for run in ("animation", "noise-opt-depth", "shared-depth", "independent-depth"):
        ids = (1, 1, 2) if run == "independent-depth" else (1, 1, 1)
        rows = [f"{t} {track} Car -1 -1 0 0 0 30 30 {'-1 ' * 7}0.9\n" for t, track in enumerate(ids)]
        put(root / f"tracks/0002/{run}.txt", "".join(rows).encode())


@pytest.mark.slow
def test_one_command_makes_all_three_tables_and_repeats_no_work(tmp_path):
    write_data_sets(tmp_path)
    options = "--sintel sintel --vkitti vkitti --tracks tracks --model mini --control depth --size 16x16 --epochs 1"
    command = [sys.executable, Path(paper_tables.__file__), *options.split(), "--device", "cpu", "-o", "out"]

    def run():
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout, json.loads((tmp_path / "out/results.json").read_text())

    tables, results = run()
    assert "| paper: VCN | depth | 4.52 | 4.52 |" in tables and "| paper: VCN | depth | 14.56 | 14.56 |" in tables
    assert "| framewise, independent noise | depth | 66.67 | 100.00 | 100.00 | 0.00 | 1 | 0 |" in tables
    assert "| source animation | - | 100.00 | 100.00 | 100.00 | 0.00 | 0 | 0 |" in tables
    assert len(results) == 26 and results["0002/shared-depth"]["evaluations"] == 3 * (10 + 1)
    assert results["alley_1/animation"]["epe"] < 0.5 < results["alley_1/independent-depth"]["epe"]
    assert run() == (tables, results)
