import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def in_bpy(*words):
    """Run the Python of VCN_BPY that has bpy 4.5."""
    pythons = [path for path in os.environ.get("VCN_BPY", "").split(os.pathsep) if "4.5" in path]
    if not pythons:
        pytest.skip("needs VCN_BPY: a Python that has bpy 4.5, with 4.5 in its path")
    return subprocess.run([pythons[0], *map(str, words)], cwd=ROOT, capture_output=True, text=True, timeout=400)


def render_scene(name, folder, frames, scale=1):
    done = in_bpy("-m", "benchmarks.scenes", name, folder, "--frames", frames, "--scale", scale)
    assert done.returncode == 0, done.stderr
    return folder
