"""Connected components, with 26 neighbours."""

import numpy as np
from scipy import ndimage

_NEIGHBOURS = np.ones((3, 3, 3), bool)


def _pieces(mask: np.ndarray) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
    box = ndimage.find_objects(mask.view(np.uint8))[0]
    numbered = ndimage.label(mask[box], _NEIGHBOURS)[0]
    return box, numbered, np.bincount(numbered[mask[box]])


def in_several_pieces(mask: np.ndarray) -> bool:
    """Specks that add up to under 2% of the whole are slips of the brush, and do not count."""
    if not mask.any():
        return False
    sizes = _pieces(mask)[2]
    return bool(sizes.max() < 0.98 * sizes.sum())


def largest_piece(mask: np.ndarray) -> np.ndarray:
    kept = np.zeros_like(mask)
    if mask.any():
        box, numbered, sizes = _pieces(mask)
        kept[box] = numbered == sizes.argmax()
    return kept
