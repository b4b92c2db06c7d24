"""Pictures, and the passes that any renderer wrote with them: as EXR layers, as files beside them or in folders.

Nothing but a name says what such a pass is. So depth and motion are used only if they pass the plain folder's checks,
and motion only if the frames show its convention. What the user names with --pass is used or refused.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.readers.files.arrays import ARRAYS, IMAGES, measure, read_array
from videocontrolnet.readers.files.pictures import VIDEOS, ImageFiles, pictures_in
from videocontrolnet.readers.files.sequences import Numbered, entries, is_output, sequences, subfolders
from videocontrolnet.readers.layouts.layers import (
    DEPTHS,
    NONE,
    Layer,
    called,
    hint,
    layers_of,
    named_passes,
    unused,
    words,
)
from videocontrolnet.readers.layouts.pass_files import PictureSource
from videocontrolnet.readers.layouts.plain import NAME_THE_FLOW, PlainSource, Unverified, folder_passes
from videocontrolnet.readers.source import Source
from videocontrolnet.settings import ShotSettings

NOT_PLANAR = {"camera", "ray", "radial", "euclidean", "disparity", "inverse", "inv", "zbuffer", "ndc", "device"}
REMEDIES = {
    "depth": "If it is depth along the camera's axis, give --pass depth={0}; else inverse_depth={0} or distance={0}.",
    "vector": NAME_THE_FLOW,
    "normal": "To use it, give --pass normal={0}.",
    "index": "If it numbers the objects, give --pass object_index={0}.",
}
ESTIMATED = {"depth": "depth", "vector": "flow"}  # the passes whose loss is worth a warning

logger = logging.getLogger(__name__)


def find_layers(folder: Path, within: bool, file: Path | None = None) -> list[Layer]:
    """Those of a folder's own sequences, and if `within` of its subfolders'. `file` is one that the user has given.

    Lone files beside sequences are strays, and our own frames count only where there is nothing else.
    """
    own = sequences(folder, ARRAYS)
    found = own + [each for sub in subfolders(folder) if within for each in sequences(sub, ARRAYS)]
    given = [each for each in own if file in each.files.values()]
    found = [each for each in found if each in given or not is_output(each.first)]
    if not found and not any(is_footage(folder / name) for name in entries(folder)[1]):
        found = own
    if any(len(each.files) > 1 for each in found):
        found = [each for each in found if len(each.files) > 1 or each.pattern.parent != folder or each in given]
    return [layer for each in found for layer in _readable_layers(each, folder, len(found) == 1 or each in given)]


def is_footage(file: Path) -> bool:
    """Whether it is a video that is not our output."""
    return file.suffix.lower() in VIDEOS and not is_output(file)


def _readable_layers(sequence: Numbered, folder: Path, needed: bool) -> list[Layer]:
    """A damaged file is reported if it is opened."""
    with suppress(*() if needed else (InputError,)):
        return layers_of(sequence, folder)
    return [Layer(sequence, sequence.pattern.relative_to(folder).as_posix(), "", ("R", "G", "B"))]


def has_pass_folders(folder: Path) -> bool:
    """Whether a subfolder is named for depth or motion, and so the subfolders are one shot's and not a shot each."""
    named = (sub for sub in subfolders(folder) if hint([sub.name]) in ESTIMATED)
    return any(_is_data(each) for sub in named for each in sequences(sub, ARRAYS)[:1])


def _is_data(sequence: Numbered) -> bool:
    """Whether it has more than 8 bits. Ordinary pictures are no pass, though they be called slow_motion."""
    return sequence.pattern.suffix.lower() not in IMAGES or read_array(sequence.first).itemsize > 1


def _one_each(layers: list[Layer]) -> list[Layer]:
    """The first layer of each sequence."""
    return list({each.sequence: each for each in reversed(layers)}.values())[::-1]


def anchors(found: list[Layer], settings: ShotSettings, folder: Path) -> list[Layer]:
    """A layer for each shot among these: its colour, or else its depth."""
    named = named_passes(settings) if found else {}
    if "colour" in named and (colours := called(folder, found, "colour", named["colour"])):
        return _one_each(colours)
    taken = [each for role, name in named.items() for each in called(folder, found, role, name)]
    firsts = _one_each(found)
    pictures = [each for each in firsts if each.is_picture and not any(map(each.shares, taken))]
    pictures = [each for each in pictures if not each.group or each.hint in ("", "colour")]
    colours = [each for each in pictures if each.hint in ("", "colour")]
    passes = [each for each in firsts if each not in colours and any(_goes_with(each, other) for other in colours)]
    if taken or any(each.hint in ESTIMATED and _is_data(each.sequence) for each in passes):
        colours = [each for each in colours if each.hint] or colours  # what has no telling name is a pass too
        if colours:
            return colours + [each for each in pictures if each.hint not in ("", "colour") and each not in passes]
    depths = [each for each in found if each.hint == "depth" and _is_data(each.sequence)]
    depths = [each for each in depths if each not in pictures or len(firsts) > 1]
    return pictures if colours or not (taken or depths) else _one_each(taken[:1] or depths)


def open_layers(folder: Path, found: list[Layer], anchor: Layer, settings: ShotSettings, alone: bool) -> Source:
    """The shot of one of the `anchors`. Unless it is `alone` in its folder, only its own files are searched."""
    named = named_passes(settings)
    as_depth = anchor.hint == "depth" and len(found) > 1 and "colour" not in named and _is_data(anchor.sequence)
    coloured = anchor.is_picture and not as_depth and named.get("colour", "").lower() != NONE
    passes = _with_named({"colour": anchor} if coloured else {}, folder, found, named, anchor)
    own = [each for each in found if each.sequence is anchor.sequence or (alone and _goes_with(each, anchor))]
    spare = [each for each in own if not any(map(each.shares, passes.values()))]
    guesses: dict[str, list[Layer]] = {}
    if not named.keys() & {*DEPTHS} and len(depths := _depths(spare, anchor)) == 1:
        guesses["depth"] = depths
    if not named.keys() & {"flow", "flow_backward"} and (flows := _flows(spare)):
        guesses["flow"] = flows
    source, reasons = _open_verified(folder, passes, guesses, settings)
    hinted = [each for each in found if each not in own and each.hint not in ("", "colour")]
    _list_unused(source, own + [each for each in hinted if _goes_with(each, anchor)], reasons, own, named)
    return source


def open_plain(folder: Path, settings: ShotSettings) -> Source:
    """The plain folder, where the folders' names are a promise."""
    found, named = find_layers(folder, within=True), named_passes(settings)
    passes = _with_named(folder_passes(folder, named), folder, found, named, None)
    source = PlainSource("plain folder", folder, passes, {}, settings)
    _list_unused(source, found, {}, found, named)
    return source


def _with_named(
    passes: dict[str, Layer], folder: Path, found: list[Layer], named: dict[str, str], anchor: Layer | None
) -> dict[str, Layer]:
    chosen: dict[str, Layer] = {}
    for role, name in named.items():
        fitting = called(folder, found, role, name)
        fitting = [each for each in fitting if anchor and each.sequence is anchor.sequence] or fitting
        if len({each.sequence for each in fitting} if role == "colour" else fitting) > 1:
            raise InputError(
                f"{folder} has several passes called {name!r} ({'; '.join(each.label for each in fitting)}); "
                f"give --pass {role}= with one of these in full."
            )
        chosen |= {role: fitting[0]} if fitting else {}
    replaced = {"depth" if role in DEPTHS else role for role in named}
    replaced |= {"flow_backward", "occlusion"} if "flow" in named and "flow" not in chosen else set()
    kept = {role: each for role, each in passes.items() if not any(map(each.shares, chosen.values()))}
    return {role: each for role, each in kept.items() if role not in replaced} | chosen


def _open_verified(
    folder: Path, passes: dict[str, Layer], guesses: dict[str, list[Layer]], settings: ShotSettings
) -> tuple[Source, dict[str, str]]:
    """The source with those guesses that hold, and by label why the others do not."""
    reasons: dict[str, str] = {}
    while guesses or passes.keys() != {"colour"}:
        try:
            return PlainSource("render passes", folder, passes, guesses, settings), reasons
        except Unverified as error:
            if error.role not in guesses or "colour" not in passes:
                raise
            reasons |= {each.label: str(error) for each in guesses.pop(error.role)}
    colour = passes["colour"]
    files = colour.sequence.files
    source = PictureSource(folder, ImageFiles(files, colour.channels) if colour.channels else pictures_in(files))
    source.layers = (colour,)
    return source, reasons


def _list_unused(
    source: Source, found: list[Layer], reasons: dict[str, str], own: list[Layer], named: dict[str, str]
) -> None:
    lacking = {key for key, role in ESTIMATED.items() if role not in source.found and role not in named}
    for each in unused(found, source.layers):
        remedy = REMEDIES.get(each.hint, "").format(each.argument)
        remedy = "" if ESTIMATED.get(each.hint) in source.found else reasons.get(each.label, remedy)
        source.unused[each.label] = remedy
        if each.hint in lacking and each in own:
            logger.warning("%s: %s is not used. %s", source.name, each.label, remedy)


def _goes_with(each: Layer, anchor: Layer) -> bool:
    """Whether it has the anchor's frames, but perhaps for the first or the last, as flow may."""
    numbers, others = list(anchor.sequence.files), list(each.sequence.files)
    return others in (numbers, numbers[:-1], numbers[1:])


def _depths(spare: list[Layer], anchor: Layer) -> list[Layer]:
    """Those whose name and format speak of planar depth. One in the picture's own layer comes before the others."""
    found = [each for each in spare if each.hint == "depth" and _holds_numbers(each, anchor)]
    found = [each for each in found if each.sequence.files.keys() == anchor.sequence.files.keys()]
    found = [each for each in found if not NOT_PLANAR & {*words(each.name)}]
    found = [each for each in found if "distance" not in words(each.name) or "plane" in words(each.name)]
    view = {*words(anchor.group)} & {"left", "right"}
    own = [each for each in found if each.sequence is anchor.sequence and each.group in each.channels]
    riders = [each for each in own if each.group.rpartition(".")[0] == anchor.group]
    return [each for each in found if view & {*words(each.group)}] or riders or found


def _flows(spare: list[Layer]) -> list[Layer]:
    """Each pair of channels that may be motion."""
    found = [each for each in spare if each.hint == "vector" and each.suffix not in IMAGES and len(each.channels) != 1]
    halves = [replace(each, channels=each.channels[2:]) for each in found if len(each.channels) == 4]
    return [replace(each, channels=each.channels[:2]) for each in found] + halves


def _holds_numbers(each: Layer, anchor: Layer) -> bool:
    """Whether it is the anchor's size and has one value a pixel, of more than 8 bits."""
    if measure(each.sequence.first) != measure(anchor.sequence.first):
        return False
    values = read_array(each.sequence.first, each.channels)
    return values.dtype.itemsize > 1 and (len(values) == 1 or np.array_equal(values[0], values[1], equal_nan=True))
