"""Telling which of a render folder's files and channels hold which pass.

Users name files, folders and File Output sockets as they like. Blender's own names are trusted; anything else is
judged by its values, and its name only settles what the values leave open.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.files.arrays import ARRAYS, IMAGES, measure
from videocontrolnet.readers.files.sequences import Numbered, is_output, sequences, walk
from videocontrolnet.readers.layouts.blender_values import BLENDERS, GUESSED, SEEN, SURE, halves_agree, role_of
from videocontrolnet.readers.layouts.layers import NONE, Layer, called, hint, layers_of, middle
from videocontrolnet.readers.source import choose
from videocontrolnet.settings import ShotSettings

LEVELS = 3  # of folders under the shot's
BLENDER_NAMES = {
    "Combined": ("colour", (3, 4)),
    "Depth": ("depth", (1,)),
    "Normal": ("normal", (3,)),
    "Vector": ("vector", (4,)),
    "IndexOB": ("index", (1,)),
    "Object Index": ("index", (1,)),
    "Position": ("position", (3,)),
    "Mist": ("mist", (1,)),
}
SURFACE_FOLDER = "surface"
AOVS = re.compile(r"vcn_(rest|object|count)(?![a-z])")  # the surface passes, whose roles are their last words
SURFACE_ROLES = ("rest", "object", "count")
OTHER_PASSES = re.compile(
    r"denoising|noisy image|crypto|debug|(diff(use)?|gloss(y)?|trans(mission)?|volume)[ _]?(col|dir|ind)|indexma|"
    r"material index|^(ao|ambient occlusion|emit|emission|env|environment|shadow|shadow catcher|uv|alpha|albedo)$"
)
STAMPS = {"BlenderMultiChannel", "RenderTime", "Scene"}
NAMED = {"colour": "colour", "depth": "depth", "normal": "normal", "flow": "vector", "object_index": "index"}
NO_VECTOR = {
    "short vector": "{where}: Vector has 3 of its 4 channels, so half of the forward motion is lost. Save a multilayer "
    "EXR, or in Blender 4 and later set the File Output node to RGBA (and in 5.0 give it a Color or 4D socket).",
    "picture of vector": "{where}: Vector is saved as a picture, which clips it. Save it as float RGBA OpenEXR.",
    "": "{where} has no Vector pass. In Blender, enable View Layer > Passes > Data > Vector, turn Motion Blur off, "
    "and save as OpenEXR MultiLayer.",
}
NO_DEPTH = {
    "picture of depth": "{where}: Depth is saved as a picture, which loses its range and scale. Save Depth as float "
    "EXR, without a Normalize node.",
    "scaled depth": "{where}: Depth is scaled to 0-1, as Normalize, Map Range and Mist do. Save the Z pass itself as "
    "float EXR, without Normalize.",
    "mist": "{where}: found Mist, which is not depth. In Blender, enable the Z pass: View Layer > Passes > Data > Z.",
    "": "{where} has no Depth pass. In Blender, enable the Z pass (View Layer > Passes > Data > Z) and save it as "
    "float EXR, without Normalize.",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Pass(Layer):
    role: str  # "" for what is of no use
    trust: int

    @property
    def layer(self) -> str:
        return self.group.rpartition(".")[0]

    @cached_property
    def surface_folder(self) -> Path | None:
        """The surface/ within the shot's folder that it lies in."""
        return _surface_folder(self.sequence, Path(self.place))

    @property
    def coarse(self) -> bool:
        """Whether its codec is one that damages channels named as these are, by about 1%."""
        return "DWA" in exr.read_header(self.sequence.first).lossy and self.letters[0] in "RGBY"

    def beside(self, other: "Pass") -> bool:
        """Whether they are one view layer of the same files, and so cannot show different things."""
        return self.sequence is other.sequence and self.layer == other.layer

    @cached_property
    def _tokens(self) -> set[str]:
        return set(re.findall(r"[^\W_]+", self.label.casefold()))

    def kinship(self, other: "Pass") -> tuple[bool, bool, int]:
        """How much two passes look as if one render wrote them."""
        together = self.sequence is other.sequence
        return together, together and self.layer == other.layer, len(self._tokens & other._tokens)


def find_passes(folder: Path, levels: int = LEVELS) -> list[Pass]:
    """Every pass under a folder, as Blender would have meant it; none if there is no EXR file."""
    found = [numbered for sub in walk(folder, levels) for numbered in sequences(sub, ARRAYS)]
    if not any(numbered.pattern.suffix.lower() == ".exr" for numbered in found):
        return []
    apart = [numbered for numbered in found if _surface_folder(numbered, numbered.pattern.relative_to(folder))]
    if any(
        len(numbered.files) > 1 for numbered in found if numbered.pattern.suffix == ".exr" and numbered not in apart
    ):
        found = [each for each in found if len(each.files) > 1 or hint([each.pattern.parent.name]) or each in apart]
    return [each for numbered in found if not is_output(numbered.first) for each in _passes_of(numbered, folder)]


def with_named(folder: Path, passes: list[Pass], named: dict[str, str]) -> list[Pass] | None:
    """The passes with the roles that --pass gives them; None if those are not a Blender render's."""
    for role, name in named.items():
        fitting = called(folder, passes, role, name)
        counts = {"flow": {4}, "normal": {3, 4}, "colour": {0, 3, 4}}.get(role, {1, 2, 3, 4})
        fitting = [each for each in fitting if len(each.channels) in counts]
        if role not in NAMED or (not fitting and (role in ("flow", "depth") or name.lower() != NONE)):
            return None
        others = [each for each in passes if not any(map(each.shares, fitting))]
        passes = [replace(each, role="") if each.role == NAMED[role] else each for each in others]
        passes += [replace(each, role=NAMED[role], trust=BLENDERS if each.layer else SURE) for each in fitting]
    return passes


def read_roles(passes: dict[str, Pass], number: int) -> dict[str, list[Array]]:
    """Each role's channels in one frame. Every file is decoded once."""
    frame: dict[str, list[Array]] = {}
    for sequence in {each.sequence for each in passes.values()}:
        roles = {role: each.channels for role, each in passes.items() if each.sequence is sequence}
        values = exr.read_channels(sequence.files[number], [name for names in roles.values() for name in names])
        frame |= {role: [values[name] for name in names] for role, names in roles.items()}
    return frame


def is_stamped(header: exr.Header) -> bool:
    return bool(header.stamps.keys() & STAMPS) or header.stamps.get("Software", "").startswith("Blender")


def stamped_frame(stamps: dict[str, str]) -> int | None:
    """The frame that Blender says it rendered."""
    return int(stamps["Frame"]) if stamps.get("Frame", "").removeprefix("-").isdecimal() else None


def is_marked(passes: Iterable[Pass]) -> bool:
    """Whether the files say that Blender wrote them, by a stamp or by its names for the passes."""
    return any(
        each.trust == BLENDERS or (each.channels and is_stamped(exr.read_header(each.sequence.first)))
        for each in passes
    )


def is_render(passes: list[Pass]) -> bool:
    """Whether there is more than pictures, and Blender wrote it or, as far as values can tell, may have."""
    roles = {each.role for each in passes}
    data = [each for each in passes if each.channels and each.role not in ("", "colour", "index", "position")]
    paired = roles & {"vector", "short vector"} and roles & {"depth", *filter(None, NO_DEPTH)}
    told = [each for each in data if not each.is_picture or each.group or each.hint not in ("", "colour")]
    return any(each.trust == BLENDERS for each in passes) or bool(paired or is_marked(told))


def select(
    folder: Path, passes: list[Pass], settings: ShotSettings, file: Path | None
) -> tuple[dict[str, Pass], dict[str, Pass]]:
    """One render's passes and its surface passes, each by role. `file` is one of its files, if the user named one."""
    apart = _set_apart(passes)
    passes = [each for each in passes if each.role and each not in apart]
    anchors = _anchors(passes)
    if not anchors:
        raise _lacking(folder, passes, NO_VECTOR)
    anchor = _chosen(folder, anchors, settings, [each for each in passes if file in each.sequence.files.values()])
    own = [each for each in passes if _belongs(each, anchor, anchors)]
    chosen = {anchor.role: anchor}
    for role in ("depth", "normal", "colour", "index", "position"):
        fitting = [each for each in own if each.role == role]
        ranks = [
            (_as_seen(each, anchor), each.kinship(anchor)[:2], each.trust, each.kinship(anchor)) for each in fitting
        ]
        best = [each for each, rank in zip(fitting, ranks, strict=True) if rank == max(ranks)]
        if len(best) > 1 and role == "depth":
            raise InputError(
                f"{folder} has several passes that could be Depth ({'; '.join(each.label for each in best)}); "
                "say which with --pass depth=NAME."
            )
        if best:  # of several pictures, the finished one has the most in it
            chosen.setdefault(role, max(best, key=lambda each: each.sequence.first.stat().st_size))
    if "depth" not in chosen:
        raise _lacking(folder, own, NO_DEPTH)
    home = anchor.sequence.pattern.parent
    homes = [home] if anchor.trust == BLENDERS else [home, home.parent]  # File Output may give each pass a folder
    beside = [each for each in apart if each.surface_folder and each.surface_folder.parent in homes]
    if beside and not any(each.role in SURFACE_ROLES for each in beside):
        logger.warning("Leaving out %s, which has neither vcn_rest nor vcn_object.", beside[0].surface_folder)
    return chosen, _surface_passes(beside, anchor) or _surface_passes(own, anchor)


def _surface_folder(sequence: Numbered, place: Path) -> Path | None:
    names = [parent.name.lower() for parent in place.parents]
    return sequence.pattern.parents[names.index(SURFACE_FOLDER)] if SURFACE_FOLDER in names else None


def _set_apart(passes: list[Pass]) -> list[Pass]:
    """All that is in a surface/ which has the AOVs, or is a second render beside one. Others only share the name."""
    renders = {each.sequence.pattern.parent for each in passes if each.role == "vector"}
    folders = {
        folder
        for each in passes
        if (folder := each.surface_folder)
        and (each.role in SURFACE_ROLES or (each.trust == BLENDERS and folder.parent in renders))
    }
    return [each for each in passes if each.surface_folder in folders]


def _surface_passes(passes: list[Pass], anchor: Pass) -> dict[str, Pass]:
    """The AOVs among these passes, and the Depth that was rendered with them if they are not in the shot's files."""
    chosen: dict[str, Pass] = {}
    for role in SURFACE_ROLES:
        fitting = [each for each in passes if each.role == role]
        ranks = [(each.layer == anchor.layer, each.kinship(anchor)) for each in fitting]
        best = [each for each, rank in zip(fitting, ranks, strict=True) if rank == max(ranks)]
        if len(best) > 1:
            raise InputError(
                f"{best[0].sequence.pattern.parent} has several passes that could be vcn_{role} "
                f"({'; '.join(each.label for each in best)}); keep one."
            )
        chosen |= {role: best[0]} if best else {}
    if not chosen:
        return {}
    for role, kind in (("rest", "Color"), ("object", "Value")):
        if role not in chosen or (role == "rest" and len(chosen[role].channels) < 3):
            other = next(iter(chosen.values()))
            raise InputError(
                f"{other.sequence.first} has vcn_{other.role}, but no vcn_{role} of type {kind}, and the surface "
                "passes need both. Add it under View Layer > Passes > Shader AOV, and render them again."
            )
    rest = chosen["rest"]
    depths = [each for each in passes if each.role == "depth" and each.channels and each.layer == rest.layer]
    if depths and not rest.beside(anchor):
        depth = max(depths, key=lambda each: (each.kinship(rest)[0], each.trust, each.kinship(rest)))
        chosen |= {"depth": depth} if depth.beside(rest) or rest.surface_folder or not anchor.layer else {}
    return chosen


def _as_seen(each: Pass, anchor: Pass) -> bool:
    """Whether it is a picture of every frame in rgb/, which unlike Combined has the artist's view transform."""
    beside = each.sequence.pattern.parent == anchor.sequence.pattern.parent / "rgb"
    return beside and not each.channels and each.sequence.files.keys() == anchor.sequence.files.keys()


def _anchors(passes: list[Pass]) -> list[Pass]:
    """A pass for each render in the folder: its Vector, or the Depth of a single frame."""
    vectors = [each for each in passes if each.role == "vector"]
    stills = [each for each in passes if each.role == "depth" and len(each.sequence.files) == 1]
    return [each for each in vectors if each.trust > GUESSED] or vectors or stills


def _chosen(folder: Path, anchors: list[Pass], settings: ShotSettings, named: list[Pass]) -> Pass:
    if named:
        ranks = [max(each.kinship(anchor)[::2] for each in named) for anchor in anchors]
        anchors = [anchor for anchor, rank in zip(anchors, ranks, strict=True) if rank == max(ranks)]
    elif settings.scene is None:  # what lies deeper is an older or another render
        anchors = [anchor for anchor in anchors if anchor.sequence.pattern.parent == folder] or anchors
    places = {anchor.place: anchor.sequence for anchor in anchors}
    layered = any(anchor.layer for anchor in anchors)
    wanted = settings.scene if layered else settings.scene or settings.layer
    sequence = choose(folder, "render", "--scene", places, wanted)
    options = {anchor.layer or anchor.group: anchor for anchor in anchors if anchor.sequence is sequence}
    wanted = settings.layer if layered or len(options) > 1 else None
    return choose(folder, "view layer", "--layer", options, wanted)


def _belongs(each: Pass, anchor: Pass, anchors: list[Pass]) -> bool:
    if each.kinship(anchor) < max(each.kinship(other) for other in anchors):
        return False
    if each.trust == anchor.trust == BLENDERS and each.layer != anchor.layer:
        return False
    spare = not each.channels and anchor.trust == BLENDERS  # a multilayer file has Combined to fall back on
    if each.sequence is anchor.sequence or (each.trust >= SURE and len(each.sequence.files) > 1 and not spare):
        return True  # if it does not fit the others, that is a fault to report
    shared = each.sequence.files.keys() & anchor.sequence.files.keys()
    return 2 * len(shared) >= len(anchor.sequence.files) and (
        bool(each.channels) or measure(each.sequence.first) == measure(anchor.sequence.first)
    )


def _lacking(folder: Path, passes: list[Pass], messages: dict[str, str]) -> InputError:
    for role, message in messages.items():
        for each in passes:
            if each.role == role:
                return InputError(message.format(where=each.sequence.first))
    return InputError(messages[""].format(where=folder))


def _passes_of(sequence: Numbered, folder: Path) -> list[Pass]:
    found = [Pass(**vars(each), role="", trust=GUESSED) for each in layers_of(sequence, folder)]
    if not found[0].channels:
        skipped = found[0].suffix not in IMAGES or AOVS.search("/".join(found[0].names[-2:]))
        role, trust = ("", GUESSED) if skipped else _picture_role(found[0].names)
        return [replace(found[0], role=role, trust=trust)]
    found = [_by_name(each) for each in found]
    marked = is_marked(found) or any(each.letters == [*"XYZW"] for each in found)
    judged = [each for each in found if not each.role and _may_be_pass(each) and (marked or len(found) == 1)]
    values = exr.read_channels(middle(sequence), [name for each in judged for name in each.channels]) if judged else {}
    return [_by_values(each, values, marked) if each in judged else each for each in found]


def _by_name(each: Pass) -> Pass:
    name = each.group.rpartition(".")[2]
    if aov := AOVS.search(name if each.layer or name not in ("", "Image") else "/".join([*each.names[-2:], name])):
        return replace(each, role=aov[1], trust=BLENDERS if each.layer else SURE)
    role, counts = BLENDER_NAMES.get(name, ("", ()))
    known = each.layer and len(each.channels) in counts
    return replace(each, role=role, trust=SEEN if each.layer == "Composite" else BLENDERS) if known else each


def _may_be_pass(each: Pass) -> bool:
    name = each.group.rpartition(".")[2]
    return not (_other_pass([name] if name else each.names) or len(each.channels) > 4 or name.startswith("Combined_"))


def _by_values(each: Pass, values: dict[str, Array], marked: bool) -> Pass:
    stride = stride_for(values[each.channels[0]].shape, 20_000)
    planes = np.stack([values[channel][::stride, ::stride].ravel() for channel in each.channels]).astype(np.float32)
    planes = np.nan_to_num(planes, posinf=1e10, neginf=0).clip(-1e10, 1e10)
    named = hint([each.group.rpartition(".")[2]] if each.group else each.names)
    role, trust = role_of(planes, each.channels[-1][-1], named)
    foreign = not marked and role.endswith("vector") and not halves_agree(planes[: 4 if role == "vector" else 3])
    return each if foreign else replace(each, role=role, trust=trust)


def _other_pass(names: list[str]) -> bool:
    return any(OTHER_PASSES.search(name.lower()) for name in names[-2:])


def _picture_role(names: list[str]) -> tuple[str, int]:
    named = hint(names)
    if _other_pass(names):
        return "", GUESSED
    if named in ("", "colour"):
        return "colour", SURE if named else SEEN
    return ("mist" if named == "mist" else f"picture of {named}"), SEEN
