"""What a folder holds that could be a pass, what its name says of it, and which the user has named with --pass."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.readers.files import exr
from videocontrolnet.readers.files.arrays import IMAGES, layers, main_layer
from videocontrolnet.readers.files.sequences import Numbered
from videocontrolnet.readers.source import listing
from videocontrolnet.settings import ShotSettings

ROLES = ("colour", "depth", "inverse_depth", "distance", "normal", "flow", "flow_backward", "occlusion", "object_index")
DEPTHS = ("depth", "inverse_depth", "distance")
SYNONYMS = {"color": "colour", "rgb": "colour", "motion": "flow", "vector": "flow", "index": "object_index"}
NONE = "none"
WORDS = {
    "vector": {"vector", "vectors", "vec", "motion", "mv", "mvec", "speed", "velocity", "flow"}
    | {"motionvector", "motionvectors", "forward", "backward"},
    "depth": {"depth", "z", "zdepth", "zpass", "zbuffer", "distance", "disparity"},
    "normal": {"normal", "normals", "nrm", "norm"},
    "position": {"position", "pos"},
    "mist": {"mist"},
    "index": {"index", "indexob", "id", "mask", "matte", "segmentation"},
    "colour": {"combined", "beauty", "image", "images", "rgb", "rgba", "color", "colour", "composite"},
}


@dataclass(frozen=True, eq=False)
class Layer:
    """A sequence of files, or one group of an EXR sequence's channels."""

    sequence: Numbered
    place: str  # the sequence's path within the shot's folder
    group: str  # what its channels' names start with
    channels: tuple[str, ...]  # none unless it is an EXR file's

    @property
    def label(self) -> str:
        return f"{self.place}, {self.group}" if self.group else self.place

    @property
    def names(self) -> list[str]:
        """Its folders' names and its files'."""
        place = Path(self.place)
        return [*place.parts[:-1], place.stem.replace("#", " ").strip(" ._-")]

    @property
    def name(self) -> str:
        """What to call it in --pass."""
        return self.group or next((name for name in reversed(self.names) if name), self.place)

    @property
    def argument(self) -> str:
        return f'"{self.name}"' if " " in self.name else self.name

    @property
    def where(self) -> str:
        """For a message, which names the files in full."""
        return f"{self.group} in {self.sequence.pattern}" if self.group else str(self.sequence.pattern)

    @property
    def letters(self) -> list[str]:
        return [channel.rpartition(".")[2] for channel in self.channels]

    @property
    def is_picture(self) -> bool:
        """Whether its format is one of colour."""
        return set(self.letters) <= {*"RGBA"} or self.letters[0] == "Y" if self.channels else self.suffix in IMAGES

    @property
    def suffix(self) -> str:
        return self.sequence.pattern.suffix.lower()

    @property
    def hint(self) -> str:
        """The key of WORDS that its name speaks of."""
        own = [self.group] if self.group else [] if self.is_picture or len(self.letters) != 1 else self.letters
        return hint(own) or ("" if self.group else hint(self.names))

    def shares(self, other: "Layer") -> bool:
        """Whether they have any values in common."""
        same = self.sequence.first == other.sequence.first
        return same and (not self.channels or not other.channels or not set(self.channels).isdisjoint(other.channels))


L = TypeVar("L", bound=Layer)


def layers_of(sequence: Numbered, folder: Path) -> list[Layer]:
    """An EXR sequence's picture comes first."""
    place = sequence.pattern.relative_to(folder).as_posix()
    if sequence.pattern.suffix.lower() != ".exr":
        return [Layer(sequence, place, "", ())]
    groups = layers(exr.read_header(middle(sequence)).channels)
    names = sorted(groups, key=lambda group: group != main_layer(groups))
    return [Layer(sequence, place, group, tuple(groups[group])) for group in names]


def middle(sequence: Numbered) -> Path:
    return list(sequence.files.values())[len(sequence.files) // 2]


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def hint(names: list[str]) -> str:
    """The role that the innermost telling name speaks of. "Image" is only Blender's default name for any socket."""
    roles = [role for word in reversed(words(" ".join(names))) for role, known in WORDS.items() if word in known]
    return next((role for role in roles if role != "colour"), "colour") if roles else ""


def named_passes(settings: ShotSettings) -> dict[str, str]:
    """--pass, by role."""
    named: dict[str, str] = {}
    for given, name in settings.pass_:
        role = SYNONYMS.get(given.lower(), given.lower())
        if role not in ROLES:
            raise SettingsError(f"--pass has no role {given!r}; give one of {', '.join(ROLES)}.")
        if role in named or (role in DEPTHS and named.keys() & {*DEPTHS}):
            raise SettingsError(f"--pass names {'depth' if role in DEPTHS else role} twice; give it once.")
        named[role] = name
    return named


def called(folder: Path, found: list[L], role: str, name: str) -> list[L]:
    """The layers that a name fits best. It may be a list of channels, or end in a colon and their letters."""
    if name.lower() == NONE:
        return []
    text, _, letters = name.partition(":")
    wanted, parts = text.replace("\\", "/").strip("/").casefold(), tuple(text.split(","))
    fitting = (
        [each for each in found if wanted in map(str.casefold, (each.name, each.label, each.name.rpartition(".")[2]))]
        or [replace(each, channels=parts) for each in found if set(parts) <= set(each.channels)]
        or [each for each in found if wanted in map(str.casefold, (each.place, *each.names))]
        or [each for each in found if wanted in each.label.casefold()]
    )
    if letters:
        picks = letters.split(",")
        fitting = [
            replace(each, channels=tuple(each.channels[each.letters.index(pick)] for pick in picks))
            for each in fitting
            if set(picks) <= set(each.letters)
        ]
    if not fitting:
        held = listing([f"{each.label} ({' '.join(each.letters)})".removesuffix(" ()") for each in found], "; ")
        raise InputError(f"{folder} has nothing called {name!r}, for --pass {role}. It has: {held}.")
    return fitting


def unused(found: Iterable[Layer], used: Collection[Layer]) -> list[Layer]:
    """The layers that are not in use, and the other half of any four channels of motion."""
    left = []
    for each in found:
        taken = [other for other in used if each.shares(other)]
        spare = tuple(name for name in each.channels if not any(name in other.channels for other in taken))
        if not taken:
            left.append(each)
        elif len(spare) > 1 and each.hint == "vector" and all(other.channels for other in taken):
            letters = ",".join(name.rpartition(".")[2] for name in spare)
            left.append(replace(each, group=f"{each.name}:{letters}", channels=spare))
    return left
