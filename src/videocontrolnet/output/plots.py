"""Charts of a run."""

from collections.abc import Sequence
from pathlib import Path


def save_loss_plot(values: Sequence[float], file: Path) -> None:
    """The loss of each epoch, in the format that the file's suffix names."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(values) + 1), values, marker=".", markersize=4)
    axes.set(xlabel="Epoch", ylabel="Discrepancy (mean squared error)", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    figure.savefig(file, dpi=120)
