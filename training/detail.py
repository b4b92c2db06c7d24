"""Compare a model's framewise detail with that of training renders of the same, unseen scenes."""

import argparse
import json
from pathlib import Path
from random import Random
from statistics import mean
from tempfile import TemporaryDirectory

from training import renders
from training.layouts import random_layout
from training.materials import Bank
from videocontrolnet import evaluate, load_model, render
from videocontrolnet.scenes.generated import SceneShot
from videocontrolnet.scenes.world import Body, Scene, fixed, pose

SIZE = (256, 144)


def compare(textures: Path, model: str, scenes: int, guidance: float | None) -> dict[str, float]:
    """Each scene is a still shot, prompted with what its render shows."""
    bank, rng = Bank(textures, "cpu"), Random("held out")
    loaded, pairs = load_model(model), []
    for seed in range(scenes):
        dressed = renders.dress(random_layout(rng), bank, rng, SIZE[0])
        picture = renders.render([dressed], bank, SIZE, rng, "cpu").colour[0]
        scene = Scene([Body(dressed.parts, fixed(pose()))], fixed(dressed.layout.camera), dressed.layout.focal)
        shot, subject = SceneShot(scene, 2, SIZE), dressed.subject
        prompt = ", ".join([*subject.objects, subject.ground, subject.sky])
        with TemporaryDirectory() as folder:
            out = Path(folder, "frames")
            render(shot, out, model=loaded, prompt=prompt, method="framewise", seed=seed, guidance=guidance)
            pairs.append((evaluate(out, shot).detail, evaluate([picture, picture], shot).detail))
    made, true = map(mean, zip(*(pair for pair in pairs if None not in pair), strict=True))
    return {"framewise": round(made, 2), "renders": round(true, 2), "ratio": round(made / true, 3)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m training.detail", description=__doc__)
    parser.add_argument("textures", type=Path)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--scenes", type=int, default=32)
    parser.add_argument("--guidance", type=float, help="default: the model's")
    print(json.dumps(compare(**vars(parser.parse_args()))))
