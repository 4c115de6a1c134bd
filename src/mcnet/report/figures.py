"""The paper's three figures, drawn from views of finished runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from mcnet.imaging.exports import class_colour
from mcnet.report.views import View
from mcnet.storage.files import replacing

Panel = tuple[str, View]
"""A title, and a view whose masks are the truth and then a prediction."""


def _slice(axes: Any, title: str, view: View, mask: int | None, uncertainty: bool = False) -> None:
    axes.imshow(view.tile(next(iter(view.planes)), 400, mask, uncertainty))
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_axis_off()


def _surface(axes: Any, view: View, mask: int) -> None:
    for index, vertices, faces in view.meshes(mask):
        axes.add_collection3d(
            Poly3DCollection(vertices[faces], facecolors=np.array(class_colour(index - 1)) / 255, shade=True)
        )
    reach = (view.spacing * view.grey.shape).max() / 2
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), zlim=(-reach, reach))
    axes.set_box_aspect((1, 1, 1), zoom=1.7)
    axes.set_axis_off()


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)


def uncertainty_figure(path: Path, panels: Sequence[Panel]) -> None:
    """Each model's outline above its uncertainty."""
    figure = Figure((2.5 * (len(panels) + 1), 5.3), layout="constrained")
    grid = figure.subplots(2, len(panels) + 1)
    _slice(grid[0, 0], "True mask", panels[0][1], 0)
    _slice(grid[1, 0], "Scan", panels[0][1], None)
    for column, (title, view) in enumerate(panels, 1):
        _slice(grid[0, column], title, view, 1)
        _slice(grid[1, column], "Monte Carlo entropy", view, None, uncertainty=True)
    _save(figure, path)


def methods_figure(path: Path, panels: Sequence[Panel]) -> None:
    """One slice of each method's mask above its surface, seven to a row."""
    entries = [("True mask", panels[0][1], 0), *((title, view, 1) for title, view in panels)]
    columns = min(len(entries), 7)
    rows = 2 * -(-len(entries) // columns)
    figure = Figure((2.2 * columns, 2.3 * rows), layout="constrained")
    for number, (title, view, mask) in enumerate(entries):
        place = number // columns * 2 * columns + number % columns + 1
        _slice(figure.add_subplot(rows, columns, place), title, view, mask)
        _surface(figure.add_subplot(rows, columns, place + columns, projection="3d"), view, mask)
    _save(figure, path)


def decoders_figure(path: Path, panels: Sequence[Panel]) -> None:
    """A row for each model, whose view holds the truth, decoder A's mask and decoder B's."""
    figure = Figure((10, 2.7 * len(panels)), layout="constrained")
    for row, (title, view) in zip(figure.subplots(len(panels), 4, squeeze=False), panels, strict=True):
        for mask, name in enumerate(("True mask", f"Decoder A, {title}", f"Decoder B, {title}")):
            _slice(row[mask], name, view, mask)
        _slice(row[3], f"Disagreement, {title}", view, None, uncertainty=True)
    _save(figure, path)
