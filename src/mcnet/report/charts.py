"""The report's charts, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mcnet.report.results import Accuracy

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _figure(width: float, height: float) -> Figure:
    # A report of `predict` has no chart, and need not wait for matplotlib.
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _url(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def curves(log: Sequence[Mapping[str, float]]) -> str:
    """One panel for each loss in the log."""
    names = list(dict.fromkeys(name for line in log for name in line if name not in ("step", "seconds", "ramp")))
    figure = _figure(3.2 * len(names), 2.3)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        lines = [line for line in log if name in line]
        values = np.array([line[name] for line in lines])
        title = name.replace("_", " ").strip().capitalize() + ("" if name[0] == "_" else " loss")
        # With its ramp, this term climbs even while the predictions come to agree.
        if name == "consistency" and all(line.get("ramp") for line in lines):
            values, title = values / [line["ramp"] for line in lines], "Inconsistency, before its ramp"
        axes.plot([line["step"] for line in lines], values, lw=1.2, c="#1f6fb2")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=9)
        axes.tick_params(labelsize=8)
    return _url(figure)


def bland_altman(accuracy: Accuracy, colours: Mapping[str, Sequence[int]]) -> str:
    """One panel for each class whose true volumes are known."""
    shown = [one for one in accuracy.classes if one.true]
    columns = min(len(shown), 5)
    rows = -(-len(shown) // columns)
    figure = _figure(3.3 * columns, 2.6 * rows)
    for number, measured in enumerate(shown):
        axes = figure.add_subplot(rows, columns, number + 1)
        predicted, true = np.array(measured.predicted), np.array(measured.true)
        axes.scatter(
            (predicted + true) / 2,
            predicted - true,
            22,
            [np.array(colours[measured.name]) / 255],
            edgecolors="#334",
            lw=0.5,
        )
        limits = measured.volume_difference
        assert limits is not None
        for height, style in ((limits.mean, "-"), (limits.low, "--"), (limits.high, "--")):
            if height is not None:
                axes.axhline(height, ls=style, c="#667", lw=1)
        axes.set_title(measured.name, fontsize=10, parse_math=False)
        axes.set_xlabel(f"mean of both ({accuracy.volume_unit})", fontsize=9)
        axes.set_ylabel(f"predicted - true ({accuracy.volume_unit})", fontsize=9)
        axes.tick_params(labelsize=8)
    return _url(figure)
