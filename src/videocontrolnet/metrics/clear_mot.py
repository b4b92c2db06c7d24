"""The CLEAR MOT figures of the paper's Table 2. `motrics` counts; this module says which boxes take part."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import motrics

from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.metrics.track_files import Box, Corners, Layout, Tracks

MATCH = 0.5  # the least overlap (IoU) of a match
KITTI_LEAST_HEIGHT = 25  # pixels: KITTI does not label smaller objects, so finding one is no fault
CLEARLY_BETTER = 1.01  # times the summed overlap
DONT_CARE = "dontcare"
SAME_CLASS = {"person": "pedestrian", "1": "pedestrian"}
LOOK_ALIKES = {
    "car": {"van", "truck"},
    "pedestrian": {"person", "person_sitting"},
    "1": {"2", "6", "7", "8", "12"},  # MOT16 on: a rider, a bicycle or pram, a still person, a dummy, a reflection
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackScores:
    """Ratios are fractions, and None where there is nothing to divide by."""

    mota: float
    motp: float | None  # the mean overlap of matches: higher is better, as in the paper
    mostly_tracked_ratio: float
    mostly_lost_ratio: float
    id_switches: int
    fragmentations: int
    precision: float | None
    recall: float
    idf1: float
    frames: int
    objects: int
    mostly_tracked: int
    partly_tracked: int
    mostly_lost: int
    matches: int
    false_positives: int
    misses: int


class Comparison(NamedTuple):
    """One sequence's boxes that take part, frame by frame."""

    truth: list[list[Box]]
    found: list[list[Box]]


def clear_mot(sequences: Sequence[Comparison]) -> TrackScores:
    """The figures over all the sequences together, as the benchmarks pool them."""
    truth, found = _columns(part.truth for part in sequences), _columns(part.found for part in sequences)
    clear = motrics.compute_clear(*truth, *found, iou_threshold=MATCH)
    objects = clear.mt + clear.pt + clear.ml
    return TrackScores(
        mota=clear.mota,
        motp=clear.motp if clear.num_matches else None,
        mostly_tracked_ratio=clear.mt / objects,
        mostly_lost_ratio=clear.ml / objects,
        id_switches=clear.num_switches,
        fragmentations=clear.frag_present_only,  # `frag` overlooks a break in which nothing at all was found
        precision=clear.clr_pr if clear.num_matches + clear.num_false_positives else None,
        recall=clear.clr_re,
        idf1=motrics.compute_identity(*truth, *found, iou_threshold=MATCH).idf1,
        frames=clear.num_frames,
        objects=objects,
        mostly_tracked=clear.mt,
        partly_tracked=clear.pt,
        mostly_lost=clear.ml,
        matches=clear.num_matches,
        false_positives=clear.num_false_positives,
        misses=clear.num_misses,
    )


def _columns(sequences: Iterable[list[list[Box]]]) -> tuple[list[list[int]], list[list[Corners]]]:
    """Ids and boxes by frame, with no id shared between sequences."""
    known: dict[tuple[int, int], int] = {}
    ids, corners = [], []
    for place, frames in enumerate(sequences):
        for boxes in frames:
            ids.append([known.setdefault((place, box.track), len(known)) for box in boxes])
            corners.append([box.corners for box in boxes])
    return ids, corners


def scored_class(truth: Tracks, asked: str | None = None) -> str | None:
    """The label that is scored: the benchmark's own unless one is asked for. None if the truth has no labels."""
    counts = Counter(box.label for box in truth.boxes if box.label not in (None, DONT_CARE))
    if not truth.boxes:
        raise InputError(f"{truth.name} holds no boxes; give the sequence's true tracks.")
    if not counts:
        return None
    if asked is None or (not asked.isdecimal() and all(str(label).isdecimal() for label in counts)):
        usual = [label for label in ("car", "1", "pedestrian") if label in counts]
        return usual[0] if usual else counts.most_common(1)[0][0]
    wanted = [label for label in counts if label and _common_name(label) == _common_name(asked)]
    if not wanted:
        raise SettingsError(f"{truth.name} has no class {asked!r}; choose from {', '.join(sorted(map(str, counts)))}.")
    return max(wanted, key=counts.__getitem__)


def _common_name(label: str) -> str:
    return SAME_CLASS.get(label.lower(), label.lower())


def compare(found: Tracks, truth: Tracks, kind: str | None = None, offset: int | None = None) -> Comparison:
    """Line the frames up, and leave out what the truth's benchmark does not score.

    `kind` is the class to score. `offset` is added to the found frames' numbers to give the truth's.
    """
    label = scored_class(truth, kind)
    offset = _frame_offset(found, truth) if offset is None else offset
    true_boxes = _by_frame(truth.boxes)
    found_boxes = _by_frame(_of_class(found, kind or label), offset)
    frames = sorted(true_boxes.keys() | found_boxes.keys())
    if found.frames is not None:
        frames = [frame + offset for frame in found.frames]
        if unseen := len(true_boxes.keys() - set(frames)):
            logger.warning("%s has %d frames that %s lacks; they are left out.", truth.name, unseen, found.name)
    comparison = Comparison([], [])
    for frame in frames:
        scored, kept = _take_part(true_boxes[frame], found_boxes[frame], label, truth.layout)
        comparison.truth.append(_distinct(scored, truth.name))
        comparison.found.append(_distinct(kept, found.name))
    count = sum(map(len, comparison.truth))
    if not count:
        raise InputError(f"{truth.name} has no box to score in these frames; check the file and --class.")
    if label is not None or count < len(truth.boxes):
        rules = f"{truth.layout.value}'s rules" + (f" for class {label}" if label else "")
        logger.info("By %s, %d of the truth's %d boxes are scored.", rules, count, len(truth.boxes))
    return comparison


def _of_class(found: Tracks, label: str | None) -> list[Box]:
    """Only names sort boxes out: class numbers differ from one tracker or labelling tool to the next."""
    boxes = [box for box in found.boxes if box.label != DONT_CARE]
    named = {box.label for box in boxes if box.label and not box.label.isdecimal()}
    others = {name for name in named if label and _common_name(name) != _common_name(label)}
    if label and label.isdecimal() and others == named:
        others = set()
    boxes = [box for box in boxes if box.label not in others]
    if not boxes:
        logger.warning("%s has no boxes%s, so every object is a miss.", found.name, f" of class {label}" * bool(others))
    return boxes


def _by_frame(boxes: Iterable[Box], offset: int = 0) -> defaultdict[int, list[Box]]:
    frames = defaultdict(list)
    for box in boxes:
        frames[box.frame + offset].append(box)
    return frames


def _frame_offset(found: Tracks, truth: Tracks) -> int:
    """MOTChallenge counts frames from 1 and KITTI from 0, but converted files often keep their numbers."""
    customary = truth.first - found.first
    if customary == 0:
        return 0
    true_boxes = _by_frame(truth.boxes)

    def overlap(offset: int) -> float:
        return sum(sum(match(true_boxes[t], boxes).scores) for t, boxes in _by_frame(found.boxes, offset).items())

    offset = 0 if overlap(0) > CLEARLY_BETTER * overlap(customary) else customary
    why = "as their formats count" if offset else "because the boxes fit best so"
    logger.info(
        "Frame 1 of %s is taken for frame %d of the truth, %s; --offset overrides.", found.name, 1 + offset, why
    )
    return offset


def match(truth: Sequence[Box], found: Sequence[Box]) -> motrics.Matching:
    return motrics.match_boxes([box.corners for box in truth], [box.corners for box in found], MATCH)


def _take_part(truth: list[Box], found: list[Box], label: str | None, layout: Layout) -> tuple[list[Box], list[Box]]:
    """One frame's true and found boxes, less those that are neither a miss nor a false alarm."""
    alike = LOOK_ALIKES.get(label or "", set())
    if layout == Layout.KITTI:
        alike = alike - {"truck"}
    regions = [box for box in truth if box.label == DONT_CARE]
    rivals = [box for box in truth if layout == Layout.MOT or box.label == label or box.label in alike]
    if layout == Layout.VKITTI:  # its DontCare boxes are single vehicles
        rivals += regions
    matched = {j: rivals[i] for i, j in match(rivals, found).matches}

    def excused(place: int, box: Box) -> bool:
        if place in matched:
            return matched[place].hard or matched[place].label in {*alike, DONT_CARE}
        small = layout != Layout.MOT and box.corners[3] - box.corners[1] <= KITTI_LEAST_HEIGHT
        return small or any(_mostly_within(box.corners, region.corners) for region in regions)

    scored = [box for box in rivals if box.label == label and box.score != 0 and not box.hard]
    return scored, [box for place, box in enumerate(found) if not excused(place, box)]


def _mostly_within(box: Corners, region: Corners) -> bool:
    width, height = (max(0, min(box[i + 2], region[i + 2]) - max(box[i], region[i])) for i in (0, 1))
    return width * height > 0.5 * (box[2] - box[0]) * (box[3] - box[1])


def _distinct(boxes: list[Box], name: str) -> list[Box]:
    for track, count in Counter(box.track for box in boxes).items():
        if count > 1:
            raise InputError(
                f"{name} has id {track} {count} times in frame {boxes[0].frame}; "
                "give one sequence's tracks, not detections, with one box an id a frame."
            )
    return boxes
