"""How long painting a whole shot will take, from a small measured part of it."""

from collections.abc import Callable
from time import perf_counter

from torch import Tensor

from videocontrolnet.methods.job import Job
from videocontrolnet.methods.paint.painter import Painter
from videocontrolnet.methods.paint.plan import Effort, Plan
from videocontrolnet.methods.paint.sampling import LEADING

TIMED_FRAMES = 3  # that are carried to time the rest
TRACKING = 0.5  # making the keys tracks through the frames again, at about this share of the cost of carrying them


def painting_seconds(job: Job, plan: Plan, times: range, picture: Tensor, sampling: float) -> float:
    """From the time of one root: a later key is also steered at each step, and every frame is carried."""
    codec, blank = job.model.fast_codec, job.noise()
    steering = seconds(lambda: codec.encode(codec.decode(blank).expand(2, -1, -1, -1)).cpu()) * len(job.steps)
    carrying = _carrying_seconds(job, plan, picture) * (len(times) + TRACKING * len(job.shot))
    samples = samples_needed(job, plan, times)
    return samples * sampling + (samples - 1) * steering + carrying


def samples_needed(job: Job, plan: Plan, times: range) -> float:
    """The sampling for those frames, in roots' worth. A key that is only touched up skips the first steps."""
    keys = sorted(key.t for key in plan.keys)
    first = max((t for t in keys if t <= times[0]), default=times[0])
    last = min((t for t in keys if t >= times[-1]), default=times[-1])
    touch_up = len(job.last_steps(1 - LEADING)) / len(job.steps) if job.settings.strength == 1 else 1
    shares = {Effort.NONE: 0, Effort.TOUCH_UP: touch_up, Effort.FULL: 1}
    return sum(shares[key.effort] for wave in plan.waves(t for t in keys if first <= t <= last) for key in wave)


def _carrying_seconds(job: Job, plan: Plan, picture: Tensor) -> float:
    """For one frame. What the keys show makes no difference to it, so any picture stands for them."""
    cuts = job.survey.cuts
    spans = ((a + 1, b) for a, b in zip([-1, *cuts], [*cuts, len(job.shot) - 1], strict=True))
    a, end = max(spans, key=lambda span: span[1] - span[0])
    painter, b = Painter(job, plan), min(end, a + TIMED_FRAMES)
    for t in (a, b):
        painter.give(t, picture)
    between = range(a, max(b, a + 1))
    return seconds(lambda: [image.cpu() for image in painter.frames(a, b, between)]) / len(between)


def seconds(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began
