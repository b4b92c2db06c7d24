"""Paint each surface once: the painter makes a few keyframes that cover the shot, and every frame is made of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import resize
from videocontrolnet.methods.job import Job
from videocontrolnet.methods.paint.composite import Compositor
from videocontrolnet.methods.paint.keyframes import Keyframing, free_picture, stride_of
from videocontrolnet.methods.paint.layering import fixed_name, stored_name
from videocontrolnet.methods.paint.parameters import DEFAULTS, Parameters
from videocontrolnet.methods.paint.plan import STORED, Plan
from videocontrolnet.methods.paint.planning import make_plan
from videocontrolnet.progress import Progress
from videocontrolnet.readers.files.pictures import read_picture
from videocontrolnet.shot import Shot

__all__ = ["frames", "free_picture", "given_picture", "plan_for"]


def plan_for(job: Job, parameters: Parameters = DEFAULTS) -> Plan:
    """The plan depends on the shot's geometry, the painter's band and which frames are fixed, and on nothing else."""
    return make_plan(job.survey, *_asked(job, parameters), job.report)


def _asked(job: Job, parameters: Parameters) -> tuple[list[int], float, bool, Parameters]:
    numbers = [job.settings.root, *(picture.frame for picture in job.settings.picture)]
    fixed = dict.fromkeys([*job.finished, *(job.shot.index(number) for number in numbers if number is not None)])
    return list(fixed), parameters.margin * job.painter.band, job.transparent, parameters


def given_picture(shot: Shot, path: str) -> Tensor:
    """[3,H,W] a user's finished picture at the shot's size. It may have another size, but not another shape."""
    picture = read_picture(Path(path))
    (height, width), (shot_width, shot_height) = picture.shape[1:], shot.size
    if abs(width * shot_height / (height * shot_width) - 1) > 0.02:
        raise InputError(
            f"{path} is {width}x{height}, but the shot is {shot_width}x{shot_height}; do not crop the picture."
        )
    return resize(picture, shot.size).clamp(0, 1)


@torch.no_grad()
def frames(job: Job, wanted: Sequence[int], parameters: Parameters = DEFAULTS) -> Iterator[tuple[int, Tensor]]:
    if not job.team.first(lambda: STORED in job.store):
        job.flow_stride = 1 if job.settings.picture else stride_of(job, parameters)
        job.share_survey()
        job.team.first(lambda: _prepare(job, parameters))
    plan = Plan.load(job.store)  # so that every rank and every resumed run has the same one to the last bit
    keyframing = Keyframing(job, plan, parameters)
    keyframing.make(plan.waves(wanted))
    painted = (keyframe.t for id, keyframe in enumerate(plan.keyframes) if stored_name(id) in job.store)
    job.used["keyframes"] = sorted({job.shot.numbers[t] for t in painted if t not in keyframing.given})

    share = job.team.stretch(wanted)
    job.report(Progress("Compositing", 0, len(share)))
    for done, (t, image) in enumerate(zip(share, _composited(keyframing, share), strict=True), 1):
        yield t, image
        job.report(Progress("Compositing", done, len(share)))


def _composited(keyframing: Keyframing, times: Sequence[int]) -> Iterator[Tensor]:
    done = 0
    while done < len(times):
        try:
            for image in Compositor(keyframing.texture).frames(times[done:]):
                yield image
                done += 1
        except RuntimeError as error:
            keyframing.make_room(error)


def _prepare(job: Job, parameters: Parameters) -> None:
    """Store the plan, after the pictures that it takes as given."""
    plan = job.recall.plan(_asked(job, parameters), lambda: plan_for(job, parameters).tensors())
    for number, path in job.settings.picture:
        job.store.save(fixed_name(job.shot.index(number)), {"given": given_picture(job.shot, path)[None]})
    for t, read in job.finished.items():
        job.store.save(fixed_name(t), {"given": read()[None]})
    job.store.save(STORED, plan)
