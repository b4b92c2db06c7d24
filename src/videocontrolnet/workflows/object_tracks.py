"""Object tracks from a tracker's file, or from detecting and tracking in a video."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from videocontrolnet.errors import InputError
from videocontrolnet.metrics.clear_mot import match, scored_class
from videocontrolnet.metrics.track_files import Box, Layout, Tracks, read_tracks
from videocontrolnet.progress import Progress, Report, ignore

COCO_NAMES = {"pedestrian": "person", "van": "car", "cyclist": "bicycle"}
USUAL_LABELS = ("person", "car")
LEAST_SHARE = 0.1  # of the matches, for a class to be one that the truth is about

logger = logging.getLogger(__name__)


def open_tracks(
    source: Path,
    truth: Tracks | None = None,
    kind: str | None = None,
    *,
    camera: int = 0,
    detector: str | None = None,
    device: str | None = None,
    report: Report = ignore,
) -> Tracks:
    """A tracking file's tracks, or those of the class `kind` (default: the truth's) in a video or folder of frames."""
    if not source.exists():
        raise InputError(f"{source} does not exist; give a tracking file, a video or a folder of frames.")
    label = scored_class(truth, kind) if truth else None
    if not _holds_pictures(source):
        return read_tracks(source, camera)
    named = next((name.lower() for name in (kind, label) if name and not name.isdecimal()), None)
    labels = (COCO_NAMES.get(named, named),) if named else USUAL_LABELS
    found = _track_pictures(source, labels, truth, detector, device, report)
    kept = labels if named or truth is None else _labels_like(truth, label, found)
    return replace(found, boxes=tuple(box._replace(label=None) for box in found.boxes if box.label in kept))


def _holds_pictures(source: Path) -> bool:
    if source.is_dir():
        return True
    if source.suffix.lower() in (".txt", ".csv", ".tsv"):
        return False
    with source.open("rb") as stream:
        return b"\0" in stream.read(4096)


def _track_pictures(
    source: Path,
    labels: tuple[str, ...],
    truth: Tracks | None,
    detector: str | None,
    device: str | None,
    report: Report,
) -> Tracks:
    from videocontrolnet.metrics.tracker import track
    from videocontrolnet.models.detector import DETR, Detection, load_detector
    from videocontrolnet.readers.files.pictures import open_pictures

    pictures = open_pictures(source)

    def detections() -> Iterator[tuple[int, list[Detection]]]:
        detect = load_detector(labels, detector or DETR, device)
        for done, (number, picture) in enumerate(zip(pictures.numbers, pictures, strict=True), 1):
            yield number, detect(picture)
            report(Progress("Tracking", done, len(pictures)))

    boxes = tuple(sorted(track(detections()), key=lambda box: (box.frame, box.track)))
    # Frames from the middle of a shot are numbered as the shot is, and so as its truth is.
    first = pictures.numbers[0] if pictures.numbers[0] <= 1 else truth.first if truth else 1
    return Tracks(str(source), Layout.MOT, boxes, first, pictures.numbers)


def _labels_like(truth: Tracks, label: str | None, found: Tracks) -> tuple[str, ...]:
    """What a truth that names no class turns out to hold: to find parked cars is no fault in a study of people."""
    frames: defaultdict[int, tuple[list[Box], list[Box]]] = defaultdict(lambda: ([], []))
    for side, tracks in enumerate((truth, found)):
        for box in tracks.boxes:
            if tracks is found or box.label == label:
                frames[box.frame - tracks.first][side].append(box)
    hits = Counter(boxes[j].label for true, boxes in frames.values() for _, j in match(true, boxes).matches)
    kept = tuple(name for name in USUAL_LABELS if hits[name] >= LEAST_SHARE * hits.total())
    logger.info("%s names no class; scoring %s. --class chooses.", truth.name, " and ".join(kept))
    return kept
