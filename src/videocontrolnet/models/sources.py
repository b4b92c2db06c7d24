"""Where a model's files are: a folder, one file, or a hub repository whose files are fetched as they are needed."""

import json
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from videocontrolnet.errors import ModelError
from videocontrolnet.models.fingerprints import note

WEIGHT_SUFFIXES = (".safetensors", ".ckpt", ".pth", ".pt", ".bin")
HUB_SECONDS = 10  # to wait for the hub's first answer
CACHED_HUB_SECONDS = 3  # the same, when there is a cached copy to fall back on
REMEDIES = {
    "--model": "Give --model a local diffusers folder or .safetensors file, or try --model mini, which is built in.",
    "--controlnet": "Give --controlnet a local folder or file, or try --model mini, which has its own.",
    "--no-safety-checker": "Restore the model's files, or run without its checker by giving --no-safety-checker.",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A folder of files, or one file in it."""

    name: str  # as the user gave it
    flag: str  # the option that it serves
    root: Path
    repository: str | None = None  # set if files that `root` lacks can be downloaded
    listing: frozenset[str] = frozenset()  # what can be downloaded
    file: str | None = None
    subfolder: str = ""

    def __truediv__(self, part: str) -> "Source":
        return replace(self, name=f"{self.name}/{part}", subfolder=f"{self.subfolder}{part}/", file=None)

    def has(self, name: str) -> bool:
        return self.subfolder + name in self.listing or self._path(name).is_file()

    def first(self, names: Iterable[str]) -> str | None:
        """The first of these files that is on disk, else the first that can be downloaded."""
        return min(filter(self.has, names), key=lambda name: not self._path(name).is_file(), default=None)

    def fetch(self, name: str) -> Path:
        path = self._download(name)
        try:
            note(f"{self.flag} {self.subfolder}{'' if name == self.file else name}".strip(), path)
        except OSError as error:
            raise self.error(f"its {name} is unreadable ({error.strerror})") from error
        return path

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.fetch(name).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise self.error(f"its {name} is unreadable ({error})") from error

    def single_file(self) -> str:
        """The file that was named, or the folder's only file of weights."""
        if self.file:
            return self.file
        names = {path.name for path in self._path("").glob("*")} | {name for name in self.listing if "/" not in name}
        for suffix in WEIGHT_SUFFIXES:
            found = sorted(name for name in names if name.endswith(suffix) and not name.startswith("."))
            if len(found) == 1:
                return found[0]
            if found:
                raise self.error(f"it holds several files of weights; name one, such as {self.name}/{found[0]}")
        raise self.error("it holds no model")

    def error(self, cause: str) -> ModelError:
        remedy = REMEDIES.get(self.flag, f"Give {self.flag} another local path or hub id.")
        return ModelError(f"Cannot load {self.name}: {cause}. {remedy}")

    def _download(self, name: str) -> Path:
        if self._path(name).is_file():
            return self._path(name)
        if not self.repository or not self.has(name):
            raise self.error(f"it has no {name}")
        from huggingface_hub import hf_hub_download

        logger.info("Downloading %s/%s%s.", self.repository, self.subfolder, name)
        try:
            return Path(hf_hub_download(self.repository, self.subfolder + name))
        except Exception as error:  # the hub's faults and its HTTP library's have no common class
            raise self.error(f"{name} could not be downloaded ({_cause(error)})") from error

    def _path(self, name: str) -> Path:
        return self.root / self.subfolder / name


def locate(name: str, flag: str) -> Source:
    """The source for a path, a hub id `owner/repository`, or a file in one, `owner/repository/file.safetensors`."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return Source(name, flag, path)
    if path.is_file():
        return Source(name, flag, path.parent, file=path.name)
    found = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+))?", name)
    if not found or found[1].endswith(WEIGHT_SUFFIXES) or (found[2] and not found[2].endswith(WEIGHT_SUFFIXES)):
        raise Source(name, flag, path).error("there is no such file or folder, and it is not a hub id")
    source = _on_hub(found[1], flag)
    if found[2]:
        file = PurePosixPath(found[2])
        folder = source / str(file.parent) if file.parent.name else source
        return replace(folder, name=name, file=file.name)
    return source


def _on_hub(repository: str, flag: str) -> Source:
    """The repository as the hub lists it or, if the hub does not answer, as it was cached."""
    from huggingface_hub import HfApi, constants

    cache = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    ref = cache / "refs" / "main"
    try:
        info = HfApi().model_info(repository, timeout=CACHED_HUB_SECONDS if ref.is_file() else HUB_SECONDS)
    except Exception as error:  # as in `Source.fetch`
        if ref.is_file():
            return Source(repository, flag, cache / "snapshots" / ref.read_text().strip())
        cause = f"it is not a local path, it is not cached, and it could not be downloaded ({_cause(error)})"
        raise Source(repository, flag, cache).error(cause) from error
    listing = frozenset(file.rfilename for file in info.siblings or ())
    return Source(repository, flag, cache / "snapshots" / str(info.sha), repository, listing)


def _cause(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the hub answered {status}: check the name, and run `hf auth login` if the model is private or gated"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
