"""What a mask says of each voxel and class: yes, no or unknown."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcnet.cohort.classes import Classes, among
from mcnet.cohort.outlines import Outline
from mcnet.imaging import Grid, ReadOptions
from mcnet.metrics.scores import Scores, borders_the_unknown, score

UNKNOWN = 255


@dataclass(frozen=True, eq=False)
class Labels:
    """For each voxel, the classes that it may have."""

    codes: np.ndarray
    """In 8 bits. A class index where that is certain, `UNKNOWN` where nothing is, and else a code between the two."""
    possible: np.ndarray
    """(code, class): whether a voxel with that code may have that class, the background first."""

    @classmethod
    def of(cls, source: object, outline: Outline, classes: Classes, options: ReadOptions) -> Labels:
        """`source` names the mask in a refusal."""
        codes, count = classes.to_indices(source, outline.mask), len(classes.values) + 1
        possible = plain_codes(count)
        drawn = np.flatnonzero(np.bincount(codes[codes > 0])).tolist()
        open_where: dict[int, np.ndarray | bool] = {}
        for index in undrawn_classes(drawn, outline.mask.stated_names, classes, options):
            open_where[index] = True
        for value in outline.own_slices:
            known = outline.known_of(value)
            assert known is not None
            open_where[classes.require(source, value, outline.mask.names.get(value), 0)] = ~known
        if outline.known is not None:
            codes[~outline.known] = UNKNOWN

        # Each such class splits every kind of background so far in two.
        backgrounds, unused = [0], count
        for index, where in open_where.items():
            for code in list(backgrounds):
                voxels = (codes == code) & where
                if voxels.any():
                    codes[voxels] = unused
                    if unused < UNKNOWN:
                        possible[unused] = possible[code] | possible[index]
                        backgrounds.append(unused)
                        unused += 1
        return cls(codes, possible)

    @cached_property
    def is_complete(self) -> bool:
        """Whether each voxel's class is certain."""
        return bool(self.codes.max() < self.possible.shape[1])

    @cached_property
    def indices(self) -> np.ndarray:
        """What is drawn, as class indices, with 0 for all the rest."""
        return self.codes if self.is_complete else self.possible.argmax(1).astype(np.uint8)[self.codes]

    def known(self, indices: tuple[int, ...]) -> np.ndarray:
        """Where it is certain whether a voxel has one of these classes."""
        inside = self.possible[:, indices].sum(1)
        return ((inside == 0) | (inside == self.possible.sum(1)))[self.codes]

    def has_whole(self, indices: tuple[int, ...]) -> bool:
        """Whether the volume of these classes is known: their whole border is drawn, or they are nowhere."""
        if self.is_complete:
            return True
        inside, known = among(self.indices, indices), self.known(indices)
        return not borders_the_unknown(inside, known) if inside.any() else bool(known.all())

    def compared(
        self, predicted: np.ndarray, classes: Classes, grid: Grid, tolerance: float = 1.0
    ) -> tuple[dict[str, Scores], dict[str, tuple[float, float]]]:
        """By class or region: the scores of a mask of the user's values; and its volume with the true one, if known."""
        scores, volumes = {}, {}
        for name, indices in classes.measured.items():
            inside, true = among(predicted, classes.measured_values[name]), among(self.indices, indices)
            scores[name] = self._scores(inside, true, indices, grid, tolerance)
            if self.has_whole(indices):
                volumes[name] = (grid.size_of(inside), grid.size_of(true))
        return scores, volumes

    def _scores(
        self, predicted: np.ndarray, true: np.ndarray, indices: tuple[int, ...], grid: Grid, tolerance: float
    ) -> Scores:
        """On the known voxels. Distances need the whole border."""
        spacing, points = grid.spacing.tolist(), None if grid.is_regular else grid.points
        if self.is_complete:
            return score(predicted, true, spacing, tolerance, points)
        known = self.known(indices)
        if not (true.any() or known[self.codes != UNKNOWN].all()):
            return Scores("absent")
        scores = score(predicted & known, true, spacing, tolerance, points)
        return scores if self.has_whole(indices) else Scores(scores.status, scores.dice, scores.jaccard)

    def impose(self, indices: np.ndarray) -> None:
        """Change class indices, in place, wherever these labels rule them out."""
        np.copyto(indices, self.indices, where=~self.possible[self.codes, indices])


def plain_codes(count: int) -> np.ndarray:
    """`Labels.possible` where each voxel's class is either certain or unknown. `count` includes the background."""
    possible = np.ones((UNKNOWN + 1, count), bool)
    possible[:count] = np.eye(count, dtype=bool)
    return possible


def undrawn_classes(
    drawn: Collection[int], stated_names: Collection[str], classes: Classes, options: ReadOptions
) -> list[int]:
    """The classes of which a mask says nothing.

    Args:
        drawn: The class indices that it holds.
        stated_names: Those of its structures, empty ones too. A label map has none.
        classes: The cohort's.
        options: `missing_classes` may settle it.
    """
    rule = options.missing_classes or ("not-drawn" if stated_names else "absent")
    if rule == "absent" or not drawn:
        return []
    stated = {classes.index(0, name) for name in stated_names}
    return [index for index in classes.indices if index not in drawn and index not in stated]
