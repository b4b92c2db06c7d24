"""Telling which of a render folder's files and channels hold which pass.

Users name files, folders and File Output sockets as they like. Blender's own names are trusted; anything else is
judged by its values, and its name only settles what the values leave open.
"""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from videocontrolnet.errors import InputError
from videocontrolnet.geometry.warping import stride_for
from videocontrolnet.readers.fields import Array
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.files.arrays import IMAGES, layers, measure
from videocontrolnet.readers.files.sequences import Numbered, sequences, walk
from videocontrolnet.readers.source import SKY_DEPTH, choose
from videocontrolnet.settings import ShotSettings

LEVELS = 3  # of folders under the shot's
GUESSED, SEEN, SURE, BLENDERS = range(4)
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
WORDS = {
    "vector": {"vector", "vectors", "vec", "motion", "mv", "mvec", "speed", "velocity", "flow"},
    "depth": {"depth", "z", "zdepth", "zpass", "zbuffer"},
    "normal": {"normal", "normals", "nrm", "norm"},
    "position": {"position", "pos"},
    "mist": {"mist"},
    "index": {"index", "indexob", "id", "mask", "matte", "segmentation"},
    "colour": {"combined", "beauty", "image", "images", "rgb", "rgba", "color", "colour", "composite"},
}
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
class Pass:
    sequence: Numbered
    place: str  # the sequence's path within the shot's folder
    group: str  # what its channels' names start with
    channels: tuple[str, ...]  # none for an ordinary image
    role: str
    trust: int

    @property
    def layer(self) -> str:
        return self.group.rpartition(".")[0]

    @property
    def label(self) -> str:
        return f"{self.place}, {self.group}" if self.group else self.place

    @cached_property
    def surface_folder(self) -> Path | None:
        """The surface/ within the shot's folder that it lies in."""
        return _surface_folder(self.sequence, Path(self.place))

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


def find_passes(folder: Path) -> list[Pass]:
    """Every pass under a folder; none if there is no EXR file."""
    found = [numbered for sub in walk(folder, LEVELS) for numbered in sequences(sub, IMAGES | {".exr"})]
    apart = [numbered for numbered in found if _surface_folder(numbered, numbered.pattern.relative_to(folder))]
    if any(
        len(numbered.files) > 1 for numbered in found if numbered.pattern.suffix == ".exr" and numbered not in apart
    ):
        found = [each for each in found if len(each.files) > 1 or _words(each.pattern.parent.name) or each in apart]
    if not any(numbered.pattern.suffix.lower() == ".exr" for numbered in found):
        return []
    return [each for numbered in found for each in _passes_of(numbered, numbered.pattern.relative_to(folder))]


def read_roles(passes: dict[str, Pass], number: int) -> dict[str, list[Array]]:
    """Each role's channels in one frame. Every file is decoded once."""
    frame: dict[str, list[Array]] = {}
    for sequence in {each.sequence for each in passes.values()}:
        roles = {role: each.channels for role, each in passes.items() if each.sequence is sequence}
        values = exr.read_channels(sequence.files[number], [name for names in roles.values() for name in names])
        frame |= {role: [values[name] for name in names] for role, names in roles.items()}
    return frame


def is_render(passes: list[Pass]) -> bool:
    """Whether there is more than pictures."""
    return any(
        each.channels and (each.role not in ("colour", "index", "position") or each.trust == BLENDERS)
        for each in passes
    )


def select(
    folder: Path, passes: list[Pass], settings: ShotSettings, file: Path | None
) -> tuple[dict[str, Pass], dict[str, Pass]]:
    """One render's passes and its surface passes, each by role. `file` is one of its files, if the user named one."""
    apart = _set_apart(passes)
    passes = [each for each in passes if each not in apart]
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
                "keep one, or put 'depth' in the name of only the right one."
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


def _passes_of(sequence: Numbered, place: Path) -> list[Pass]:
    names = [*place.parts[:-1], place.stem.replace("#", " ").strip(" ._-")]
    if sequence.pattern.suffix.lower() != ".exr":
        role, trust = ("", GUESSED) if AOVS.search("/".join(names[-2:])) else _picture_role(names)
        return [Pass(sequence, place.as_posix(), "", (), role, trust)] if role else []
    file = list(sequence.files.values())[len(sequence.files) // 2]
    found, values = [], None
    for group, channels in layers(exr.read_header(file).channels).items():
        layer, _, name = group.rpartition(".")
        role, counts = BLENDER_NAMES.get(name, ("", ()))
        trust = SEEN if layer == "Composite" else BLENDERS
        if aov := AOVS.search(name if layer else "/".join([*names[-2:], name] if name in ("", "Image") else [name])):
            role, trust = aov[1], BLENDERS if layer else SURE
        elif not layer or len(channels) not in counts:
            if _other_pass([name] if name else names) or len(channels) > 4 or name.startswith("Combined_"):
                continue
            values = values or exr.read_channels(file)
            stride = stride_for(values[channels[0]].shape, 20_000)
            planes = np.stack([values[channel][::stride, ::stride] for channel in channels]).astype(np.float32)
            role, trust = _role(
                planes.reshape(len(planes), -1), channels[-1][-1], _hint([*names, name] if not group else [name])
            )
        found += [Pass(sequence, place.as_posix(), group, tuple(channels), role, trust)] if role else []
    return found


def _words(name: str) -> list[str]:
    """The roles that a name speaks of, last word first."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return [role for word in reversed(words) for role, known in WORDS.items() if word.lower() in known]


def _hint(names: list[str]) -> str:
    """The role that the innermost telling name speaks of. "Image" is only Blender's default name for any socket."""
    roles = [role for name in reversed(names) for role in _words(name)]
    return next((role for role in roles if role != "colour"), "colour") if roles else ""


def _other_pass(names: list[str]) -> bool:
    return any(OTHER_PASSES.search(name.lower()) for name in names[-2:])


def _picture_role(names: list[str]) -> tuple[str, int]:
    hint = _hint(names)
    if _other_pass(names):
        return "", GUESSED
    if hint in ("", "colour"):
        return "colour", SURE if hint else SEEN
    return ("mist" if hint == "mist" else f"picture of {hint}"), SEEN


def _role(values: Array, last_letter: str, hint: str) -> tuple[str, int]:
    """What values [C,N] are, and how sure that is."""
    values = np.nan_to_num(values, posinf=1e10, neginf=0)
    if len(values) < 3:
        role, trust = _scalar_role(values[0], hint) if len(values) == 1 or last_letter == "A" else ("", GUESSED)
        return role, trust + (role == hint)
    role, trust = _vector_role(values, last_letter, hint)
    return role, min(trust + (role == hint), SURE)


def _vector_role(values: Array, last_letter: str, hint: str) -> tuple[str, int]:
    three, fourth = values[:3], values[3] if len(values) > 3 else np.ones(1)
    length = np.linalg.norm(three.astype(np.float64), axis=0)
    coverage = np.abs(fourth - 0.5).max() < 0.52 and fourth.max() > 0.98 and np.mean(np.abs(fourth - 0.5) > 0.48) > 0.5
    if length.max() == 0 and last_letter != "W":
        guess = "vector" if fourth.max() == 0 else "short vector" if hint == "vector" else ""
        return (guess if hint in ("", "vector") else hint), GUESSED
    if length.max() > 0.1 and np.mean(np.abs(length[length > 0.1] - 1) < 0.02) > 0.6 and (coverage or hint == "normal"):
        return "normal", SEEN
    grey = np.mean(np.ptp(three, axis=0) <= 0.02 * length) > 0.99
    # A vector's two halves are much alike; colour with a soft alpha has no such symmetry, and no negative values.
    halves = len(values) > 3 and np.abs(values[:2] - values[2:]).mean() < 0.1 * np.abs(values).mean()
    no_alpha = np.abs(fourth - 0.5).max() > 0.52 or fourth.max() < 0.5
    vector_like = hint == "vector" or no_alpha or (not grey and (halves or values.min() < -0.05))
    if last_letter == "W" or (vector_like and not coverage):
        return ("vector", SURE if last_letter == "W" else SEEN) if length.max() < 1e6 else ("", GUESSED)
    if grey:
        return _scalar_role(three[1], hint)
    if hint == "vector" or (three.min() < -0.05 and np.abs(three[0] - three[2]).mean() < 0.3 * np.abs(three[0]).mean()):
        return "short vector", SEEN
    if hint == "position" or np.mean(three < -0.05) > 0.02:
        return "position", SEEN
    return ("colour", SEEN) if hint in ("", "colour") else ("", GUESSED)


def _scalar_role(values: Array, hint: str) -> tuple[str, int]:
    low, high = values.min(), values.max()
    if high >= SKY_DEPTH and np.mean(values < 0) < 0.01:
        return "depth", SEEN
    if hint in ("mist", "colour") and high < 1.02:
        return hint, GUESSED
    if hint != "depth" and low >= 0 and np.mean(values == np.rint(values)) > 0.98:
        return "index", SEEN if high > 0 else GUESSED
    if high < 1.02:
        return ("depth" if low > 0 and high < 0.98 else "scaled depth") if hint == "depth" else "", GUESSED
    if hint == "depth" or (hint in ("", "colour") and low > 0 and np.median(values) > 1):
        return "depth", SEEN
    return "colour" if hint in ("", "colour") else "", GUESSED
