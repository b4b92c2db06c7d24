"""The speed table: the whole of `render` beside diffusers' own ControlNet pipeline, in one run.

    python -m benchmarks.architectures sd15 weights/
    python -m benchmarks.speed weights/ --size 512x512 --shots drift:0:96

A shot is a path, or KIND[:SEED[:FRAMES]] for a generated one, which is first written as a plain folder. Ours is timed
from the shot's path to a finished MP4. The pipeline is timed on control images that are already in memory, and writes
nothing. Loading is timed apart. On a GPU each is run twice, since a first run chooses kernels and records graphs.
"""

import argparse
import copy
import gc
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import torch
from diffusers import DDIMScheduler, StableDiffusionControlNetPipeline

from benchmarks.shots import shot_named
from videocontrolnet import Settings, load_model, render
from videocontrolnet.scenes import save_shot

PROMPT = "a brick street at sunset"


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch:
    """Seconds by stage of a run."""

    def __init__(self):
        self.seconds, self._stage, self._since = Counter(), "Opening", now()

    def __call__(self, progress):
        if progress.stage != self._stage:
            self.stop(progress.stage)

    def stop(self, stage=None):
        self.seconds[self._stage] += now() - self._since
        self._stage, self._since = stage, now()


class NetworkClock:
    """The time spent in a model's networks. On a GPU it is read from events, which make nothing wait."""

    def __init__(self, model):
        self._cuda, self._spans = model.device.type == "cuda", []
        self.model = copy.copy(model)
        self.model.codec, self.model.fast_codec = map(self._codec, (model.codec, model.fast_codec))

        def denoiser(*prompts):
            bind = self._timed(self._timed(model.denoiser)(*prompts).bind)
            return SimpleNamespace(bind=lambda *controls: self._timed(bind(*controls)))

        self.model.denoiser = denoiser

    def seconds(self):
        return sum(start.elapsed_time(end) / 1000 if self._cuda else end - start for start, end in self._spans)

    def _codec(self, codec):
        encode, decode = self._timed(codec.encode), self._timed(codec.decode)
        return SimpleNamespace(cell=codec.cell, channels=codec.channels, encode=encode, decode=decode)

    def _timed(self, function):
        def call(*args):
            start, result = self._mark(), function(*args)
            self._spans.append((start, self._mark()))
            return result

        return call

    def _mark(self):
        if not self._cuda:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def ours(model, path, settings, scratch):
    out = Path(tempfile.mkdtemp(dir=scratch)) / "out.mp4"
    watch, networks = Stopwatch(), NetworkClock(model)
    render(path, out, settings, model=networks.model, report=watch)
    watch.stop()
    stages = {stage: round(seconds, 2) for stage, seconds in watch.seconds.items()}
    return {"seconds": round(watch.seconds.total(), 2), "networks": round(networks.seconds(), 2), "stages": stages}


def theirs(folder, settings, device, dtype, batches):
    """Frames a second at each batch size."""
    pipeline = StableDiffusionControlNetPipeline.from_pretrained(folder, dtype=dtype).to(device)
    pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config)
    pipeline.set_progress_bar_config(disable=True)
    rates = {}
    for batch in batches:
        controls = torch.rand(batch, 3, *settings.size[::-1])
        for steps in (1, settings.steps):
            began = now()
            pipeline([PROMPT] * batch, controls, num_inference_steps=steps, guidance_scale=settings.guidance)
        rates[batch] = round(batch / (now() - began), 4)
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder in the layout of SD 1.5, with controlnet/ and tiny_vae/")
    parser.add_argument("--shots", nargs="+", default=("drift:0:96",))
    parser.add_argument("--size", default="256x144")
    parser.add_argument("--batches", nargs="*", type=int, default=(1, 4), help="of the pipeline; its best counts")
    parser.add_argument("--device")
    parser.add_argument("--dtype")
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    settings = Settings(prompt=PROMPT, size=args.size, steps=10, guidance=7.5)

    began = now()
    model = load_model(args.model, device=args.device, dtype=args.dtype, compile=args.compile)
    device, dtype, cuda = model.device, model.dtype, model.device.type == "cuda"
    print(json.dumps({"device": str(device), "dtype": str(dtype), "loading": round(now() - began, 1)}), flush=True)
    rates = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.shots:
            shot, path = shot_named(name, settings.size), Path(name)
            if not path.exists():
                save_shot(shot, path := Path(scratch) / name.replace(":", "-"))
            for run in ("first", "second")[: 1 + cuda]:
                result = ours(model, path, settings, scratch)
                rates[f"{path.name}, {run} run"] = len(shot) / result["seconds"]
                print(json.dumps({"shot": path.name, "frames": len(shot), "run": run, **result}), flush=True)
    if cuda:
        peak = {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
        print(json.dumps({f"peak GB {name}": round(size / 1e9, 2) for name, size in peak.items()}), flush=True)
    del model
    gc.collect()
    if args.batches:
        baseline = theirs(args.model, settings, device, dtype, args.batches)
        print(json.dumps({"diffusers frames a second, by batch": baseline}))
        for label, rate in rates.items():
            print(f"{label}: {rate:.3f} frames a second, {rate / max(baseline.values()):.1f}x the pipeline")


if __name__ == "__main__":
    main()
