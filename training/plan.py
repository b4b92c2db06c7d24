"""What one training run is to do, and where it keeps its files."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SHARD = 256
SMALL_SHARE = 8  # one shard in so many, and one denoiser step in so many, is of small pictures


class Shard(NamedTuple):
    file: Path
    size: tuple[int, int]
    count: int


@dataclass(frozen=True)
class Plan:
    textures: Path
    work: Path
    output: Path
    device: str
    pictures: int
    size: tuple[int, int]
    batch: int
    autoencoder_seconds: float
    tiny_seconds: float
    denoiser_seconds: float

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def sizes(self) -> tuple[tuple[int, int], ...]:
        """The main size, and a small one, whose odd latent sizes the model must also cope with."""
        return self.size, (self.size[0] * 11 // 128 * 4, self.size[1] * 13 // 144 * 4)

    def shards(self) -> list[Shard]:
        count = min(SHARD, self.pictures)
        large = self.pictures // count
        numbers = [(self.size, k) for k in range(large)] + [(self.sizes[1], k) for k in range(-(-large // SMALL_SHARE))]
        return [Shard(self.work / f"{w}x{h}-{k:04d}.safetensors", (w, h), count) for (w, h), k in numbers]

    def shard_files(self, size: tuple[int, int]) -> list[Path]:
        return [shard.file for shard in self.shards() if shard.size == size]

    def weights(self, stage: str) -> Path:
        """Exists once the stage is finished."""
        return self.work / f"{stage}.weights.pt"

    def checkpoint(self, stage: str) -> Path:
        return self.work / f"{stage}.checkpoint.pt"


def wait_for(*files: Path) -> None:
    """Stages run side by side on a GPU, and one may need what another has yet to write."""
    while not all(file.exists() for file in files):
        time.sleep(0.2)
