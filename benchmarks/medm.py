"""MeDM (Chu, Huang, Lin and Chen, AAAI 2024) as a baseline, written from a description of its algorithm.

Pixels that the flow links share a label. At every step but the last, the clean estimate is decoded, each pixel becomes
the mean of its label over the clip, and sampling goes on from mostly that. The whole clip is in memory at once.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from videocontrolnet.diffusion.protocols import Step
from videocontrolnet.diffusion.sampler import denoise
from videocontrolnet.geometry.warping import inside, pixel_grid
from videocontrolnet.methods.framewise import deliver
from videocontrolnet.methods.job import Job
from videocontrolnet.methods.noise_opt.correspondences import rescale_motion
from videocontrolnet.shot import Shot

WEIGHT = 0.8  # of the harmonised estimate


def label_pixels(shot: Shot, size: tuple[int, int]) -> Tensor:
    """[T,H,W] labels. Going backwards, a pixel takes the label at round(p + flow), or a new one if it is lost there."""
    width, height = size
    labels = [torch.arange(width * height).view(height, width)]
    count = width * height
    for t in reversed(range(len(shot) - 1)):
        flow, visible = rescale_motion(shot.forward(t), size)
        xy = (pixel_grid(height, width) + flow).round()
        lost = ~(visible & inside(xy, height, width))
        own = labels[-1][xy[1].long().clamp(0, height - 1), xy[0].long().clamp(0, width - 1)]
        own[lost] = count + torch.arange(int(lost.sum()))
        count += int(lost.sum())
        labels.append(own)
    return torch.stack(labels[::-1])


def harmonise(images: Tensor, labels: Tensor) -> Tensor:
    """Images [T,3,H,W] with each pixel replaced by the mean of its label."""
    counts = labels.flatten().bincount()
    sums = images.new_zeros(len(counts), 3).index_add_(0, labels.flatten(), images.movedim(1, -1).flatten(0, 2))
    return (sums / counts[:, None])[labels].movedim(-1, 1)


@torch.no_grad()
def frames(job: Job, wanted: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    times, codec = range(len(job.shot)), job.model.codec
    labels, controls = label_pixels(job.shot, job.painter.size).to(job.model.device), job.controls(times)

    def over_clip(work: Callable[[list[int]], Tensor]) -> Tensor:
        return torch.cat(list(job.batched(lambda part: work(list(part)), times)))

    def predict(noisy: Tensor, step: Step) -> Tensor:
        def batch(part: list[int]) -> Tensor:
            return job.painter.denoiser.bind({kind: images[part] for kind, images in controls.items()})(
                noisy[part], step
            )

        return over_clip(batch)

    def steer(clean: Tensor, index: int) -> Tensor:
        if index == len(job.painter.steps) - 1:
            return clean
        agreed = harmonise(over_clip(lambda part: codec.decode(clean[part])), labels)
        return torch.lerp(clean, over_clip(lambda part: codec.encode(agreed[part])), WEIGHT)

    latents = denoise(predict, job.painter.start(job.request(times)), job.painter.steps, job.settings.seed, steer)
    yield from deliver(job, lambda part: job.enlarged(job.painter.decode(latents[list(part)]), part), wanted)
