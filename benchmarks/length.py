"""Peak memory above the loaded model, and time a frame, at two lengths of shot.

    python -m benchmarks.length [--lengths 100 1000] [--methods paint framewise noise-opt] [--suffix .mp4]

Each run is a fresh process that reads a generated shot from real files, and writes real output. Memory is the
process's peak resident size, less its size after loading `mini`; it needs Linux, where that peak can be reset.
"""

import argparse
import os
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from videocontrolnet import generate_shot, load_model, render
from videocontrolnet.apps.environment import tune_environment
from videocontrolnet.scenes import save_shot

OPTIONS = {"paint": {}, "framewise": {}, "noise-opt": {"window": 4, "epochs": 1, "level": 1}}


def megabytes(name: str) -> float:
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def watch_disk(folder: Path, peak: list[float], stop: threading.Event) -> None:
    while not stop.wait(2):
        with suppress(OSError):
            peak[0] = max(peak[0], sum(file.stat().st_size for file in folder.rglob("*.safetensors")) / 1e6)


def measure(shot: Path, out: Path, method: str, size: tuple[int, int], steps: int) -> tuple[float, ...]:
    """Peak megabytes of memory and of working files, seconds, and CPU seconds."""
    model = load_model("mini", device="cpu", dtype="float32")
    Path("/proc/self/clear_refs").write_text("5")
    disk, stop = [0.0], threading.Event()
    threading.Thread(target=watch_disk, args=(out.parent, disk, stop), daemon=True).start()
    loaded, start, cpu = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    render(shot, out, model=model, prompt="brick, grass", method=method, size=size, steps=steps, **OPTIONS[method])
    stop.set()
    return megabytes("VmHWM") - loaded, disk[0], time.perf_counter() - start, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lengths", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--methods", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    parser.add_argument("--kind", default="drift", help="of generated shot")
    parser.add_argument("--size", type=int, nargs=2, default=[128, 72])
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--suffix", default="", help=".mp4 for video; PNG frames by default")
    options = parser.parse_args()
    tune_environment()
    os.environ["VCN_CACHE"] = "off"
    size = tuple(options.size)
    print(
        "| Method | Frames | Peak memory, MB | Working files, MB | ms a frame | CPU ms a frame |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        shots = {length: Path(folder, f"shot{length}") for length in options.lengths}
        for length, shot in shots.items():
            save_shot(generate_shot(options.kind, length, size), shot)
        for method in options.methods:
            for length, shot in shots.items():
                out = Path(folder, f"{method}{length}", f"out{options.suffix}")
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    memory, disk, *times = pool.submit(measure, shot, out, method, size, options.steps).result()
                cells = [memory, disk, *(1000 * seconds / length for seconds in times)]
                print(f"| `{method}` | {length} | {' | '.join(f'{cell:.0f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
