"""Run the stages that a work folder has not finished."""

import json
import logging
import multiprocessing
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait

import torch

from training.examples import write_shards
from training.materials import material_files
from training.plan import Plan, wait_for

RENDERERS = 5  # beside a GPU: laying scenes out and drawing controls is CPU work


def run(plan: Plan) -> None:
    """On a CPU, one stage after another. On a GPU, all at once, so that each compiles while it waits for its input."""
    _claim_work_folder(plan)
    if plan.on_gpu:
        renderers = [partial(write_shards, plan, worker, RENDERERS) for worker in range(RENDERERS)]
        _side_by_side([*renderers, partial(_autoencoders, plan), partial(_denoiser_and_export, plan)])
    else:
        write_shards(plan, 0, 1)
        _autoencoders(plan)
        _denoiser_and_export(plan)


def _claim_work_folder(plan: Plan) -> None:
    """Renders and weights of other textures or another size would be taken up without a sign."""
    files = [f"{name}/{file.name}" for name, files in material_files(plan.textures).items() for file in files]
    wanted, record = {"format": 1, "textures": files, "size": list(plan.size)}, plan.work / "run.json"
    if not record.exists():
        plan.work.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(wanted))
    elif json.loads(record.read_text()) != wanted:
        raise SystemExit(f"{plan.work} holds a run with other textures or another --size; give a new --work folder.")


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("training").setLevel(logging.INFO)


# These two import diffusers late: it takes many seconds, and the renderers do without it.
def _autoencoders(plan: Plan) -> None:
    from training.autoencoders import train_autoencoder, train_tiny_autoencoder

    for stage, train in (("autoencoder", train_autoencoder), ("tiny", train_tiny_autoencoder)):
        if not plan.weights(stage).exists():
            torch.manual_seed(0)
            train(plan)


def _denoiser_and_export(plan: Plan) -> None:
    from training.denoising import train_denoiser
    from training.export import export

    if not plan.weights("denoiser").exists():
        torch.manual_seed(0)
        train_denoiser(plan)
    wait_for(plan.weights("tiny"))
    export(plan)


def _work(job: Callable[[], None]) -> None:
    start_logging()
    torch.set_num_threads(1)
    job()


def _side_by_side(jobs: list[Callable[[], None]]) -> None:
    """A process a job. If one fails, the others, which may be waiting for it, are stopped."""
    processes = [multiprocessing.get_context("spawn").Process(target=_work, args=(job,)) for job in jobs]
    try:
        for process in processes:
            process.start()
        while (running := [p.sentinel for p in processes if p.is_alive()]) and not any(p.exitcode for p in processes):
            wait(running, timeout=1)
        if any(process.exitcode for process in processes):
            raise SystemExit("A stage failed, see above. The same command resumes the run.")
    finally:
        for process in processes:
            if process.is_alive():
                process.terminate()
