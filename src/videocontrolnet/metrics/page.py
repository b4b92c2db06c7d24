"""A measurement as one self-contained web page."""

import base64
import io
import math
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from videocontrolnet.metrics.consistency import Measurement

PANELS = {
    "Colour change (of 255)": ("flicker", "drift"),
    "Endpoint error (pixels)": ("epe", "epe_all"),
    "Texture": ("detail", "outline"),
    "Ghosts (ratio)": ("ghosts",),
}
STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
    "img{max-width:100%}th,td{padding:.15rem 1rem .15rem 0;text-align:left}td:nth-child(2){text-align:right}"
)
WIDTH = 9.6  # inches, at 100 dots each


def report_page(measurement: Measurement, title: str, numbers: Sequence[int]) -> str:
    """HTML with the scores, per-frame plots, a flicker heat map and a space-time slice of the frames `numbers`."""
    rows = "".join(
        f"<tr><th>{name}</th><td>{value}</td><td>{escape(meaning)}</td></tr>\n"
        for name, value, meaning in measurement.scores.table()
    )
    sections = [
        _section(
            "Frame by frame",
            "A regular spike is a pulse at keyframes. A pair of frames is drawn at the earlier one.",
            _curves(measurement, numbers),
        ),
        _section(
            "Where it flickers",
            "RMS flicker at each pixel of the screen, over the clip. Grey pixels were never measured.",
            _heat_map(measurement),
        ),
        _section(
            "Space-time slice",
            "The middle row of each frame, from top to bottom. Steady video gives smooth streaks, and flicker bands.",
            _slice(measurement, numbers),
        ),
    ]
    return (
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{escape(title)}</title>\n'
        f"<style>{STYLE}</style>\n<h1>{escape(title)}</h1>\n<p>Frames {numbers[0]} to {numbers[-1]}.</p>\n"
        f"<table>\n{rows}</table>\n{''.join(sections)}</html>\n"
    )


def _section(heading: str, caption: str, figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<h2>{heading}</h2>\n<p>{caption}</p>\n<img alt="{heading}" src="{source}">\n'


def _curves(measurement: Measurement, numbers: Sequence[int]) -> Figure:
    figure = Figure((WIDTH, 5.6), layout="constrained")
    for axes, (label, names) in zip(figure.subplots(2, 2, sharex=True).flat, PANELS.items(), strict=True):
        for name in names:
            values = [measurement.curves[name].get(number, math.nan) for number in numbers]
            axes.plot(numbers, values, marker="." if len(numbers) <= 100 else "", label=name)
        axes.set(title=label, xlabel="Frame", ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="best")
    return figure


def _heat_map(measurement: Measurement) -> Figure:
    heat = measurement.heat.numpy()
    known = heat[np.isfinite(heat)]
    top = max(1.0, float(np.percentile(known, 99))) if known.size else 1.0
    figure = Figure((WIDTH, min(8, 0.5 + 8 * heat.shape[0] / heat.shape[1])), layout="constrained")
    image = figure.subplots().imshow(heat, colormaps["inferno"].with_extremes(bad="grey"), vmin=0, vmax=top)
    figure.colorbar(image, label="Flicker (of 255)", extend="max")
    return figure


def _slice(measurement: Measurement, numbers: Sequence[int]) -> Figure:
    rows = measurement.middle_rows.permute(1, 2, 0).numpy()
    figure = Figure((WIDTH, 4), layout="constrained")
    axes = figure.subplots()
    extent = (-0.5, rows.shape[1] - 0.5, numbers[-1] + 0.5, numbers[0] - 0.5)
    axes.imshow(rows, aspect="auto", interpolation="nearest", extent=extent)
    axes.set(xlabel="x", ylabel="Frame")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
