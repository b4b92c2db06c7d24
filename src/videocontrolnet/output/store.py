"""Tensors that a run keeps on disk, losslessly: keyframes, optimiser state."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from videocontrolnet.errors import OutputError
from videocontrolnet.output.files import delete, write_whole, writing


class Store:
    """Named sets of tensors in a folder, which is made on the first save. A set is there whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, name: str) -> bool:
        return self._path(name).exists()

    def load(self, name: str) -> dict[str, Tensor]:
        """On the CPU. They are read and not mapped, since Windows cannot replace or delete a mapped file."""
        try:
            return load(self._path(name).read_bytes())
        except SafetensorError as error:
            raise OutputError(f"{self._path(name)} is damaged; delete it and run the same command again.") from error

    def save(self, name: str, tensors: dict[str, Tensor]) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        whole = {key: tensor.detach().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
        copies = {key: tensor.to("cpu", non_blocking=tensor.is_cuda) for key, tensor in whole.items()}
        for device in {tensor.device for tensor in whole.values() if tensor.is_cuda}:  # one wait for all of them
            torch.cuda.current_stream(device).synchronize()
        content = save(copies)
        write_whole(self._path(name), content, durable=False)

    def delete(self, name: str) -> None:
        delete(self._path(name))

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"
