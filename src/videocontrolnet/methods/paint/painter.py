"""Making the keys of a plan, and the frames between them."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import zip_longest

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Reference
from videocontrolnet.geometry.filling import mend, redraw
from videocontrolnet.geometry.warping import flat_indices, pick, resize
from videocontrolnet.methods.job import Job
from videocontrolnet.methods.paint.carrying import BLURRED, GOOD, Carried, best, carry, nothing, settle
from videocontrolnet.methods.paint.key import Key, jumps
from videocontrolnet.methods.paint.palette import Palette, relight
from videocontrolnet.methods.paint.plan import Effort, Plan, Planned
from videocontrolnet.methods.paint.sampling import GUIDE, sample_keys
from videocontrolnet.methods.paint.tracking import completed, own_track, tracks
from videocontrolnet.methods.paint.views import View, Views

GHOST = 0.02  # the weight of wrong paint against mending, which so wins within about four pixels of good paint
PIXEL_BYTES = 2500  # that carrying a span takes for each pixel of a frame


def _carrying_device(job: Job) -> torch.device:
    """The model's GPU if that has room beside the networks' own work, and else the CPU."""
    device, (width, height) = job.model.device, job.shot.size
    roomy = device.type == "cuda" and 2 * PIXEL_BYTES * width * height < torch.cuda.mem_get_info(device)[0]
    return device if roomy else torch.device("cpu")


class Painter:
    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._plan = job, plan
        shot, device = job.shot, _carrying_device(job)
        self._cell = job.model.codec.cell * shot.size[0] / job.size[0]  # in the shot's pixels
        self._lit = job.settings.strength < 1
        colour = self._lit or (not shot.exact_flow and "colour" in shot.passes)
        band = max(2, job.model.habits.band * self._cell)
        self._views = Views(shot, job.survey.cuts, plan.cameras, band, device, colour)
        self._key = lru_cache(6)(lambda t: Key.load(job.store, t, device))

    @torch.no_grad()
    def make(self, batch: Sequence[Planned]) -> int:
        """Store these keys, which all take one effort and are all roots or all not. Return how many they are."""
        views, carrieds, paints = zip(*map(self._gather, batch), strict=True)
        pictures = torch.stack(paints)
        if batch[0].painted:
            trust = torch.stack([carried.trust[None] for carried in carrieds])
            kept = torch.where(trust >= GOOD, 1.0, GUIDE * self._job.shot.exact_flow * (trust >= 0.9 * BLURRED))
            style = None if batch[0].parents or batch[0].t == self._plan.root else self._style
            times, device = [key.t for key in batch], self._job.model.device
            touch_up = batch[0].effort == Effort.TOUCH_UP
            pictures = sample_keys(self._job, times, pictures.to(device), kept.to(device), style, touch_up).to(
                kept.device
            )
        for key, view, carried, picture in zip(batch, views, carrieds, pictures, strict=True):
            self._store(view, carried, key.painted, picture)
        return len(batch)

    def give(self, t: int, picture: Tensor) -> None:
        """Store a key that the user painted."""
        view = self._views[t]
        self._store(view, nothing(view), True, picture.to(view.near.device))

    @torch.no_grad()
    def frames(self, a: int, b: int, times: Sequence[int]) -> Iterator[Tensor]:
        """Those frames from key a to key b, where there is no key between."""
        first, last = self._key(a), self._key(b)
        palette, wanted = Palette([first, last], self._key), set(times)
        back = {view.t: track for view, track in tracks(last, self._views, times[0]) if view.t in wanted}
        if a in wanted:
            yield self._frame(palette, self._views[a], [(first, own_track(first), 1.0)])
        for view, track in tracks(first, self._views, times[-1]):
            if view.t in wanted:
                late = (view.t - a) / (b - a)
                yield self._frame(palette, view, [(first, track, 1 - late), (last, back.pop(view.t), late)])

    @cached_property
    def _style(self) -> Reference:
        job, root = self._job, self._plan.root
        picture = resize(self._key(root).picture[None, :3], job.size).clamp(0, 1).to(job.model.device)
        return Reference(job.model.codec.encode(picture), job.noise(), job.controls([root]))

    def _gather(self, planned: Planned) -> tuple[View, Carried, Tensor]:
        """What a key is given by those before it, and that paint [3,H,W]."""
        parents, recalled = ([self._key(t) for t in times] for times in (planned.parents, planned.recalled))
        found = [deque(tracks(key, self._views, planned.t, recall=False), 1)[0][1] for key in parents]
        view = self._views[planned.t]
        if not parents:
            return view, nothing(view), view.near.new_zeros(3, *view.near.shape)
        palette = Palette(parents + recalled, self._key)
        options = (
            carry(key, completed(key, view, track), view) for key, track in zip_longest(parents + recalled, found)
        )
        carried = best([palette.checked(option, view) for option in options])
        picture = palette.picture(carried, view)
        if planned.painted:
            return view, carried, self._light(picture, view)
        return view, carried, self._finish(picture, carried.trust, view)

    def _store(self, view: View, carried: Carried, painted: bool, picture: Tensor) -> None:
        sheet = picture if view.colour is None else torch.cat([picture, view.colour])
        settle(view, carried, painted, sheet).save(self._job.store)

    def _frame(self, palette: Palette, view: View, sources: Sequence[tuple[Key, Tensor, float]]) -> Tensor:
        """The paint of the keys on both sides. Mostly they hold the same; where not, one fades into the other."""
        (early, weight), *others = [(palette.checked(carry(k, track, view), view), w) for k, track, w in sources]
        picture, trust = palette.picture(early, view), early.trust
        for late, late_weight in others:
            differs = (late.origin != early.origin) | (late.trust > 2 * early.trust)
            index = flat_indices(differs & (late.trust > 0))
            mine, theirs = pick(early.trust, index) * weight, pick(late.trust, index) * late_weight
            blend = pick(picture, index).lerp(palette.colours(late, view, index), theirs / (mine + theirs))
            picture.view(len(picture), -1)[:, index] = blend
            trust = torch.maximum(trust, late.trust)
        picture = self._finish(picture, trust, view)
        if self._views.solid:
            # A silhouette stays as it was painted until its two sides move apart.
            parted = (jumps(early.origin, early.offset) - 0.5).clamp_(0, 1)
            picture.lerp_(redraw(picture, view.near, view.rim & (parted > 0), view.rim), parted)
        return picture.clamp_(0, 1).to(self._job.model.device)

    def _finish(self, picture: Tensor, trust: Tensor, view: View) -> Tensor:
        return self._light(mend(picture, trust < 0.9 * BLURRED, view.near, GHOST * (trust > 0)), view)

    def _light(self, picture: Tensor, view: View) -> Tensor:
        return relight(picture, view, max(1, round(self._cell / 4))) if self._lit else picture[:3]
