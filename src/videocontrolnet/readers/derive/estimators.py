"""Optical flow between two pictures."""

import threading
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from videocontrolnet.errors import ModelError, SettingsError
from videocontrolnet.models.devices import choose_device
from videocontrolnet.readers.derive.repair import steady_flat_areas
from videocontrolnet.readers.fields import Array, rescale, rescale_flow, size_within

Estimator = Callable[[Tensor, Tensor], Tensor]

WORKING_PIXELS = 1024 * 576  # larger pictures are matched at this size
DIS_FULL_DETAIL = 512 * 288  # up to here DIS matches every pixel, and above it every second one
DIS_MIN_SIDE = 32
RAFT_MIN_SIDE = 128


def flow_estimator(name: str, quick: bool = False) -> Estimator:
    """A function from two pictures [3,H,W] to the flow [2,H,W] from the first to the second, on the CPU."""
    if name not in ("dis", "raft"):
        raise SettingsError(f"There is no flow estimator called {name!r}; choose dis or raft.")
    match = partial(dis_flow, quick=quick) if name == "dis" else _Raft()

    def estimate(first: Tensor, second: Tensor) -> Tensor:
        return torch.from_numpy(match(first.detach().float().cpu().numpy(), second.detach().float().cpu().numpy()))

    return estimate


def estimate_both_ways(estimator: Estimator, first: Array, second: Array) -> tuple[Array, Array]:
    """The flows forward and backward between pictures [3,H,W], at the working size, fit for carrying a picture."""
    size = size_within((first.shape[2], first.shape[1]), WORKING_PIXELS)
    pair = [rescale(picture, size) for picture in (first, second)]
    forward, backward = (estimator(torch.from_numpy(a), torch.from_numpy(b)).numpy() for a, b in (pair, pair[::-1]))
    a, b = (picture.mean(0, keepdims=True) for picture in pair)
    return steady_flat_areas(forward, backward, a, b), steady_flat_areas(backward, forward, b, a)


def dis_flow(first: Array, second: Array, quick: bool = False) -> Array:
    """OpenCV's dense inverse search, which needs no weights. `quick` matches large pictures at half their size."""
    size = (first.shape[2], first.shape[1])
    width, height = (max(side, DIS_MIN_SIDE) for side in size)
    greys = (cv2.cvtColor(cv2.merge(list(picture[:3])), cv2.COLOR_RGB2GRAY) for picture in (first, second))
    pair = [cv2.convertScaleAbs(rescale(grey, (width, height)), alpha=255) for grey in greys]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # not shared: it keeps state
    search.setFinestScale(int(quick and width * height > DIS_FULL_DETAIL and min(width, height) > 2 * DIS_MIN_SIDE))
    flow = search.calc(pair[0], pair[1], None)  # type: ignore[call-overload]
    return rescale_flow(np.stack(cv2.split(flow)), size)


class _Raft:
    """torchvision's large RAFT, on a GPU if there is one."""

    def __init__(self) -> None:
        try:
            from torchvision.models.optical_flow import Raft_Large_Weights, raft_large
        except ImportError as error:
            raise ModelError(
                '--flow raft needs torchvision: pip install ".[raft]" in the project\'s folder, or use --flow dis.'
            ) from error
        try:
            network = raft_large(weights=Raft_Large_Weights.DEFAULT, progress=False)
        except (OSError, RuntimeError) as error:
            raise ModelError(f"Cannot get RAFT's weights ({error}). Use --flow dis, which needs none.") from error
        self._device = choose_device(None)
        self._network = network.to(self._device).eval()
        self._lock = threading.Lock()  # the network keeps its correlation volume between steps

    def __call__(self, first: Array, second: Array) -> Array:
        size = (first.shape[2], first.shape[1])
        width, height = (max(RAFT_MIN_SIDE, 8 * round(side / 8)) for side in size_within(size, WORKING_PIXELS))
        pair = [torch.from_numpy(2 * rescale(x, (width, height)) - 1)[None].to(self._device) for x in (first, second)]
        with self._lock, torch.no_grad():
            flow = self._network(*pair)[-1][0]
        return rescale_flow(flow.float().cpu().numpy(), size)
