"""The figures of a clip, and what each means."""

from dataclasses import asdict, dataclass, field

DRIFT_GAP = 12  # frames
MEANINGS = {
    "flicker": "colour change of a surface point between neighbouring frames, of 255; low is good",
    "drift": f"the same over {DRIFT_GAP} frames; low is good",
    "epe": "error of estimated flow on visible surface, in pixels; low is good",
    "epe_all": "the same on all pixels, as in the paper's Table 1",
    "detail": "fine texture on open surface; compare with a framewise render",
    "detail_worst": "the same in the softest frame",
    "ghosts": "texture in a silhouette's wake over texture elsewhere; compare likewise",
    "outline": "contrast along silhouettes; compare likewise",
    "strangeness": "unlikeness to the model's own pictures, over another seed's; 1 is ideal; needs --framewise",
    "strangeness_worst": "the same in the strangest frame",
    "identity": "colour change of an Object Index's points over a long time, of 255; needs the surface passes",
}


@dataclass(frozen=True)
class Scores:
    """Colour is in levels of 255 and flow in pixels. A figure with nothing to measure is None."""

    flicker: float | None  # RMS colour change of a surface point between neighbouring frames
    drift: float | None  # the same over DRIFT_GAP frames, or over the whole of a shorter clip
    epe: float | None  # endpoint error of estimated flow, on surface that stays visible
    epe_all: float | None  # the same on all pixels, as in the paper's Table 1
    detail: float | None  # mean absolute Laplacian on open surface
    detail_worst: float | None  # the same in the softest frame
    ghosts: float | None  # texture where a silhouette passes in a nearby frame, over `detail`
    outline: float | None  # texture along silhouettes
    strangeness: float | None = None  # distance from a framewise render in DINOv2's features, over another seed's
    strangeness_worst: float | None = None  # the same in the strangest frame
    identity: dict[int, float] | None = field(default=None, hash=False)  # RMS colour change, by Object Index

    def table(self) -> list[tuple[str, str, str]]:
        """Each figure's name, value and meaning, for people to read."""
        rows = []
        for name, figure in asdict(self).items():
            parts = {f"{name} {key}": x for key, x in figure.items()} if isinstance(figure, dict) else {name: figure}
            rows += [(label, "-" if x is None else f"{x:.3f}", MEANINGS[name]) for label, x in parts.items()]
        return rows
