"""Voxels with their grid."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mcnet.imaging.grid import Grid
from mcnet.imaging.nifti import write_nifti
from mcnet.storage.files import AnyPath
from mcnet.validation import validated


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan, a mask or a map, with its place in the patient."""

    voxels: np.ndarray
    """Indexed (x, y, z), with a fourth axis where there are several channels."""
    grid: Grid
    """Its shape, affine and spacing."""
    notes: tuple[str, ...] = ()
    """What was assumed while reading."""
    patient: str = field(default="", repr=False)
    """DICOM's PatientID. It links scans, and is never shown or stored."""
    by_model: bool = False
    """Whether it is a model's mask that nobody has changed. A saved file says so too, until its voxels change."""
    outlines_beside: tuple[str, ...] = ()
    """The names of the SEG and RTSTRUCT files among a DICOM series."""

    @property
    def affine(self) -> np.ndarray:
        """The 4x4 matrix from a voxel's index to RAS millimetres."""
        return self.grid.affine

    @property
    def channels(self) -> list[np.ndarray]:
        """One (x, y, z) array for each channel."""
        return [self.voxels] if self.voxels.ndim == 3 else list(np.moveaxis(self.voxels, 3, 0))

    def save(self, path: AnyPath) -> None:
        """Write a NIfTI file.

        Args:
            path: It ends with .nii.gz or .nii.
        """
        validated("path", AnyPath, path)
        write_nifti(Path(path), self.voxels, self.grid, self.by_model)
