"""The report's charts, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mcnet.imaging.exports import class_colour
from mcnet.report.results import Accuracy

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _figure(width: float, height: float) -> "Figure":
    # A report of `predict` has no chart, and need not wait for matplotlib.
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _url(figure: "Figure") -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def curves(log: Sequence[Mapping[str, float]]) -> str:
    """One panel for each loss in the log."""
    names = list(dict.fromkeys(name for line in log for name in line if name not in ("step", "seconds")))
    figure = _figure(3.2 * len(names), 2.3)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot(*zip(*((line["step"], line[name]) for line in log if name in line), strict=True), lw=1.2, c="#1f6fb2")
        title = name.replace("_", " ").strip().capitalize() + ("" if name[0] == "_" else " loss")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=9)
        axes.tick_params(labelsize=8)
    return _url(figure)


def bland_altman(accuracy: Accuracy) -> str:
    """One panel for each class, of the first eight."""
    shown = accuracy.classes[:8]
    columns = min(len(shown), 4)
    rows = -(-len(shown) // columns)
    figure = _figure(3.3 * columns, 2.6 * rows)
    for number, measured in enumerate(shown):
        axes = figure.add_subplot(rows, columns, number + 1)
        predicted, true = np.array(measured.predicted), np.array(measured.true)
        axes.scatter(
            (predicted + true) / 2,
            predicted - true,
            22,
            [np.array(class_colour(number)) / 255],
            edgecolors="#334",
            lw=0.5,
        )
        limits = measured.volume_difference
        for height, style in ((limits.mean, "-"), (limits.low, "--"), (limits.high, "--")):
            if height is not None:
                axes.axhline(height, ls=style, c="#667", lw=1)
        axes.set_title(measured.name, fontsize=10, parse_math=False)
        axes.set_xlabel(f"mean of both ({accuracy.volume_unit})", fontsize=9)
        axes.set_ylabel(f"predicted - true ({accuracy.volume_unit})", fontsize=9)
        axes.tick_params(labelsize=8)
    return _url(figure)
