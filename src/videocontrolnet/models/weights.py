"""Files of weights, read without running anything in them, and the networks that they fill."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from safetensors.torch import load_file
from torch import Tensor, nn

from videocontrolnet.models.sources import Source

Weights = dict[str, Tensor]
Config = dict[str, Any]
Network = Any  # a module of diffusers or transformers, which are not typed

WEIGHT_FILES = (
    (
        "diffusion_pytorch_model{}.safetensors",
        "diffusion_pytorch_model.safetensors.index{}.json",
        "model{}.safetensors",
        "model.safetensors.index{}.json",
    ),
    ("diffusion_pytorch_model{}.bin", "pytorch_model{}.bin"),
)
OLD_ATTENTION_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


class _Inert:
    """Stands in for whatever else a pickle holds, such as a trainer's callbacks."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_weights(source: Source, name: str) -> Weights:
    path = source.fetch(name)
    try:
        return load_file(path) if path.suffix == ".safetensors" else _unpickle(path)
    except Exception as error:  # a damaged pickle can raise anything
        cause = f"{name} is not plain weights, or is damaged (an unfinished download, or a Git LFS pointer?)"
        raise source.error(cause) from error


def _unpickle(path: Path) -> Weights:
    zipped = zipfile.is_zipfile(path)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
    with torch.serialization.safe_globals([(_Inert, name) for name in foreign]):
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    return {key: value for key, value in content.get("state_dict", content).items() if isinstance(value, Tensor)}


def folder_weights(source: Source, dtype: torch.dtype) -> Weights:
    """The weights in a network's folder. Of its variants, only the one that suits `dtype` is downloaded."""
    variants = ("", ".fp16") if dtype == torch.float32 else (".fp16", "")
    names = [form.format(variant) for forms in WEIGHT_FILES for variant in variants for form in forms]
    name = source.first(names) or source.single_file()
    shards = set(source.read_json(name)["weight_map"].values()) if name.endswith(".json") else {name}
    return {key: value for shard in sorted(shards) for key, value in read_weights(source, shard).items()}


def build(
    kind: Callable[..., nn.Module], config: Config, weights: Weights, dtype: torch.dtype, source: Source
) -> Network:
    """A frozen network on the CPU. Every parameter must be among the weights, so none is ever left random."""
    try:
        with quiet(), init_empty_weights():
            network = _construct(kind, config)
    except Exception as error:  # constructors check little, so a wrong config can raise anything
        raise source.error(f"its config does not describe a {kind.__name__} ({error})") from error
    given = {_plain_name(key): value for key, value in weights.items() if value is not None}
    state = {}
    for key, empty in network.state_dict().items():
        value = given.get(_plain_name(key))
        if value is None or value.shape != empty.shape:
            raise source.error(f"its {kind.__name__} {'lacks' if value is None else 'has the wrong shape for'} {key}")
        state[key] = value.to(dtype)
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)


def _construct(kind: Any, config: Mapping[str, Any]) -> nn.Module:
    if issubclass(kind, diffusers.ModelMixin):
        return kind.from_config(_public(config))
    return kind(kind.config_class(**_public(config)))


def _public(config: Mapping[str, Any]) -> Config:
    """Without the keys by which a config could ask transformers to fetch and run a kernel."""
    return {
        key: _public(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).startswith("_") and "implementation" not in str(key)
    }


def _plain_name(key: str) -> str:
    """A parameter's name, without what differs between releases of the libraries."""
    key = key.replace("text_model.", "").replace("vision_model.", "")
    old = re.fullmatch(r"(.*attentions\.\d+)\.(query|key|value|proj_attn)\.(\w+)", key)
    return f"{old[1]}.{OLD_ATTENTION_NAMES[old[2]]}.{old[3]}" if old else key


@contextmanager
def quiet() -> Iterator[None]:
    """Keep the libraries' advice to developers, and their progress bars, off the user's terminal."""
    levels = {log: log.get_verbosity() for log in (diffusers.utils.logging, transformers.utils.logging)}
    bars = transformers.utils.logging.is_progress_bar_enabled()
    for log in levels:
        log.set_verbosity(log.CRITICAL)
    if bars:
        transformers.utils.logging.disable_progress_bar()
    try:
        yield
    finally:
        for log, level in levels.items():
            log.set_verbosity(level)
        if bars:
            transformers.utils.logging.enable_progress_bar()
