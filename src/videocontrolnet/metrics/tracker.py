"""Detections to tracks, with Norfair's Kalman filter on box overlap."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from videocontrolnet.errors import ModelError
from videocontrolnet.metrics.track_files import Box
from videocontrolnet.models.detector import EXTRA, Detection

LEAST_OVERLAP = 0.2  # IoU of a detection with a track's predicted box
PATIENCE = 15  # frames that a long track outlives its last detection
CONFIRMATION = 2  # further detections before a track counts


def track(detections: Iterable[tuple[int, Collection[Detection]]]) -> Iterator[Box]:
    """The boxes of confirmed tracks, given each frame's number and detections.

    A box is the detector's own, never a prediction. A track's boxes from before it was confirmed count too.
    """
    try:
        import norfair
    except ImportError as error:
        raise ModelError(f"Tracking a video needs Norfair; {EXTRA}.") from error
    tracker = norfair.Tracker("iou", 1 - LEAST_OVERLAP, hit_counter_max=PATIENCE, initialization_delay=CONFIRMATION)
    unconfirmed: dict[Any, list[Box]] = {}
    for frame, found in detections:
        boxes = [Box(frame, -1, one.corners, one.label, one.score) for one in found]
        tracker.update([norfair.Detection(np.reshape(box.corners, (2, 2)), data=box, label=box.label) for box in boxes])
        unconfirmed = {live: unconfirmed.get(live, []) for live in tracker.tracked_objects}
        for live, seen in unconfirmed.items():
            if live.last_detection.data.frame == frame:
                seen.append(live.last_detection.data)
            if live.id is not None:
                yield from (box._replace(track=live.id) for box in seen)
                seen.clear()
