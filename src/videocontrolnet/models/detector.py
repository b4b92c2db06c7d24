"""DETR, to find people and vehicles in frames."""

from collections.abc import Callable, Collection
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from videocontrolnet.errors import ModelError, SettingsError
from videocontrolnet.models.devices import choose_device
from videocontrolnet.models.sources import locate

DETR = "facebook/detr-resnet-50"
EXTRA = 'install the extra in the folder of the project: pip install ".[track]"'
LEAST_SCORE = 0.7
SAME_OBJECT = 0.7  # IoU over which the weaker of two boxes of one class is dropped
MERGED = {"truck": "car", "bus": "car"}  # COCO's models call one van each of these from frame to frame


class Detection(NamedTuple):
    corners: tuple[float, float, float, float]  # left, top, right and bottom, in pixels
    label: str
    score: float


def load_detector(
    labels: Collection[str], source: str = DETR, device: str | None = None
) -> Callable[[Tensor], list[Detection]]:
    """A function from a picture [3,H,W] in [0, 1] to the objects in it that have one of these COCO labels."""
    processor, model = _load(source)

    from torchvision.ops import batched_nms

    names = [model.config.id2label[number] for number in range(model.config.num_labels)]
    if unknown := sorted(set(labels) - set(names)):
        raise SettingsError(f"{source} cannot find {', '.join(unknown)}; give a --class such as car or person.")
    kinds = sorted(labels)
    members = torch.tensor([[kind in (name, MERGED.get(name)) for kind in kinds] for name in names]).float()
    model.to(choose_device(device)).eval()

    @torch.inference_mode()
    def detect(picture: Tensor) -> list[Detection]:
        inputs = processor(images=(picture * 255).round().byte(), return_tensors="pt").to(model.device)
        output = model(**inputs)
        scores, places = (output.logits[0].softmax(-1)[:, :-1].cpu() @ members).max(-1)
        centres, sides = output.pred_boxes[0].cpu().chunk(2, -1)
        size = torch.tensor([picture.shape[2], picture.shape[1]] * 2)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], -1).clamp(0, 1) * size
        kept = batched_nms(corners, scores, places, SAME_OBJECT).tolist()
        return [
            Detection(tuple(corners[i].tolist()), kinds[places[i]], float(scores[i]))
            for i in kept
            if scores[i] >= LEAST_SCORE
        ]

    return detect


def _load(name: str) -> tuple[Any, Any]:
    if not (find_spec("timm") and find_spec("torchvision")):
        raise ModelError(f"Tracking a video needs timm and torchvision; {EXTRA}.")
    source = locate(name, "--detector")
    for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
        folder = source.fetch(file).parent

    from transformers import AutoImageProcessor, DetrForObjectDetection

    from videocontrolnet.models.weights import quiet

    if source.read_json("config.json").get("model_type") != "detr":
        raise source.error("it is not a DETR model")
    with quiet():
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return processor, DetrForObjectDetection.from_pretrained(folder, use_safetensors=True)
