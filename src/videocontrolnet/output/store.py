"""Tensors that a run keeps on disk, losslessly: finished keys, optimiser state."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor


class Store:
    """Named sets of tensors in a folder. A set is there whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, name: str) -> bool:
        return self._path(name).exists()

    def load(self, name: str) -> dict[str, Tensor]:
        """On the CPU."""
        return load_file(self._path(name))

    def save(self, name: str, tensors: dict[str, Tensor]) -> None:
        partial = self._path(name).with_suffix(".partial")
        save_file({key: tensor.detach().contiguous().cpu() for key, tensor in tensors.items()}, partial)
        partial.replace(self._path(name))

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"
