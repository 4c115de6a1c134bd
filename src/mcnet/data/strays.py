"""What pseudo labels teach of a component that the outlined scans give no reason to expect.

It may be a stray or a second lesion, and leaving it unknown serves neither: a stray then meets nothing that pushes it
back, and a lesion fades under the background around it. How sure the teacher is of it tells them apart.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from mcnet.cohort import Cohort
from mcnet.cohort.labels import UNKNOWN
from mcnet.inference.calibration import Claims
from mcnet.metrics.components import Components, class_boxes

_MAIN_COMPONENT = 0.9
"""A class is in one piece where its largest component has this share of it."""
_FAINT = 0.5
"""A component's peak, which is its highest margin, as a share of another peak."""


def classes_in_several_pieces(cohort: Cohort) -> set[int]:
    """The indices of those that are so in any mask."""
    found = set()
    for case in cohort.labelled:
        for index, structure in cohort.structures_of(case).items():
            if structure.component_voxels.max() < _MAIN_COMPONENT * structure.component_voxels.sum():
                found.add(index)
    return found


def _corners(box: Sequence[slice], voxels: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The first and the last corner around some voxels of a box, in shares of the scan."""
    return (np.array([np.min(voxels, 1), np.max(voxels, 1) + 1]) + [side.start for side in box]) / shape


class Strays:
    """Knows where the user's classes lie, how sure a teacher is of them there, and which are in one piece.

    Args:
        outlined: For some outlined scans: the teacher's claims, and the user's class indices.
        in_several_pieces: The classes that keep all their components.
    """

    def __init__(self, outlined: Iterable[tuple[Claims, np.ndarray]], in_several_pieces: set[int]) -> None:
        self._in_several_pieces = in_several_pieces
        self._boxes: dict[int, list[np.ndarray]] = defaultdict(list)
        self._peaks: dict[int, list[float]] = defaultdict(list)
        for claims, indices in outlined:
            for index, box in class_boxes(indices).items():
                self._boxes[index].append(_corners(box, np.nonzero(indices[box] == index), indices.shape))
                self._peaks[index].append(claims.margins[claims.classes == index].max(initial=0))

    def mark(self, indices: np.ndarray, margins: np.ndarray) -> None:
        """Make each faint component `UNKNOWN`, or background where it is clearly a stray, in place.

        Args:
            indices: A teacher's class indices.
            margins: For each voxel, its class's logit less the runner-up's.
        """
        for index, box in class_boxes(indices).items():
            if index in self._in_several_pieces:
                continue
            components = Components(indices[box] == index)
            lesser = components.lesser
            if not lesser.any():
                continue
            main = components.voxels(~lesser)[0]
            voxels, numbers = components.voxels(lesser)
            peaks = np.zeros(len(lesser))
            np.maximum.at(peaks, numbers, margins[box][voxels])
            main_peak = margins[box][main].max()
            # On a scan unlike the outlined ones, a teacher is no surer of the organ than of a stray.
            usual_peak = max(main_peak, np.mean(self._peaks[index] or 0))
            indices[box][components.voxels(lesser & (peaks < _FAINT * usual_peak))[0]] = UNKNOWN
            if self._is_usual_place(index, _corners(box, main, indices.shape)):
                indices[box][components.voxels(lesser & (peaks < _FAINT * main_peak))[0]] = 0

    def _is_usual_place(self, index: int, corners: np.ndarray) -> bool:
        """Whether a box meets most outlined ones. An organ's does, and a lesion's seldom."""
        meets = [all(corners[0] < high) and all(corners[1] > low) for low, high in self._boxes[index]]
        return 2 * sum(meets) > len(meets)
