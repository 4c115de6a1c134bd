"""Volumes with their geometry: readers, writers and resampling."""

from mcnet.imaging.grid import Grid
from mcnet.imaging.masks import Mask, read_mask
from mcnet.imaging.reading import ReadOptions, read_volume
from mcnet.imaging.volume import Volume

__all__ = ["Grid", "Mask", "ReadOptions", "Volume", "read_mask", "read_volume"]
