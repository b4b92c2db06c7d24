"""Paint each surface once: the model samples a few keys, and the shot's motion carries their paint to every frame."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import resize
from videocontrolnet.methods.job import Job
from videocontrolnet.methods.paint.key import stored_name
from videocontrolnet.methods.paint.painter import Painter
from videocontrolnet.methods.paint.plan import STORED, Plan, Planned
from videocontrolnet.methods.paint.planning import make_plan
from videocontrolnet.methods.paint.sampling import sample_keys
from videocontrolnet.progress import Progress
from videocontrolnet.readers.files.pictures import read_picture
from videocontrolnet.shot import Shot


def plan_for(job: Job) -> Plan:
    """The plan depends on the shot's geometry and on which frames the user fixed, and on nothing else."""
    numbers = [job.settings.root, *(picture.frame for picture in job.settings.picture)]
    fixed = dict.fromkeys(job.shot.index(number) for number in numbers if number is not None)
    return make_plan(job.survey, list(fixed), job.report)


@torch.no_grad()
def root_picture(job: Job, t: int) -> Tensor:
    """[3,H,W] the picture that frame t has when it is the root."""
    blank = torch.zeros(1, 3, *job.shot.size[::-1], device=job.model.device)
    return sample_keys(job, [t], blank, blank[:, :1])[0]


def given_picture(shot: Shot, path: str) -> Tensor:
    """[3,H,W] a user's finished picture at the shot's size. It may have another size, but not another shape."""
    picture = read_picture(Path(path))
    (height, width), (shot_width, shot_height) = picture.shape[1:], shot.size
    if abs(width * shot_height / (height * shot_width) - 1) > 0.02:
        raise InputError(
            f"{path} is {width}x{height}, but the shot is {shot_width}x{shot_height}; do not crop the picture."
        )
    return resize(picture, shot.size).clamp(0, 1)


def frames(job: Job, wanted: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    plan = _agreed_plan(job)
    painter, keys = Painter(job, plan), sorted(key.t for key in plan.keys)

    def span(t: int) -> tuple[int, int]:
        after = bisect_right(keys, t)
        return keys[after - 1], keys[after] if after < len(keys) and not job.survey.cut(t) else t

    _make_keys(job, painter, plan.waves({key for t in wanted for key in span(t)}))
    share = wanted[len(wanted) * job.team.rank // job.team.size : len(wanted) * (job.team.rank + 1) // job.team.size]
    done = 0
    job.report(Progress("Carrying", done, len(share)))
    for (a, b), group in groupby(share, span):
        times = list(group)
        for t, image in zip(times, painter.frames(a, b, times), strict=True):
            yield t, image
            done += 1
            job.report(Progress("Carrying", done, len(share)))


def _agreed_plan(job: Job) -> Plan:
    """The stored plan, so that every rank and every resumed run has the same one to the last bit."""
    job.team.first(lambda: None if STORED in job.store else plan_for(job).save(job.store))
    return Plan.load(job.store)


def _make_keys(job: Job, painter: Painter, waves: list[list[Planned]]) -> None:
    if job.team.rank == 0:
        for number, path in job.settings.picture:
            if stored_name(t := job.shot.index(number)) not in job.store:
                painter.give(t, given_picture(job.shot, path))
    job.team.wait()
    waves = [[key for key in wave if stored_name(key.t) not in job.store] for wave in waves]
    job.team.wait()
    # Dealt in order of effort, so that ranks get like shares and batches are of one kind.
    shares = [job.team.share(sorted(wave, key=_kind, reverse=True)) for wave in waves if wave]
    done, total = 0, sum(map(len, shares))
    most = 1 if job.model.device.type == "cpu" and not job.settings.batch else None  # on a CPU, more only costs memory
    for share in shares:
        for _, alike in groupby(share, _kind):
            job.report(Progress("Painting keys", done, total))
            for count in job.batched(painter.make, list(alike), most):
                done += count
                job.report(Progress("Painting keys", done, total))
        job.team.wait()


def _kind(key: Planned) -> tuple[int, bool]:
    return key.effort, bool(key.parents)
