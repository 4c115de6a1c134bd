"""Volumes with their geometry: readers, writers and resampling."""

from mcnet.imaging.masks import Mask, read_mask
from mcnet.imaging.reading import ReadOptions, read_volume
from mcnet.imaging.volume import Grid, Volume

__all__ = ["Grid", "Mask", "ReadOptions", "Volume", "read_mask", "read_volume"]
