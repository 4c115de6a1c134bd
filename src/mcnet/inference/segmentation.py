"""What a model says of one scan."""

from dataclasses import dataclass

from mcnet.cohort import Classes
from mcnet.cohort.classes import among
from mcnet.imaging import Volume


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What a model says of one scan, on the scan's own grid."""

    mask: Volume
    """In the user's own label values."""
    uncertainty: Volume
    """From 0 to 1."""
    probabilities: Volume | None
    """(x, y, z, class), background first, before post-processing; on request."""
    classes: Classes
    """The mask's `values`, and their `names`."""
    voxels: dict[str, int]
    """By class name."""
    removed_voxels: dict[str, int]
    """By class name: what post-processing removed."""
    flags: dict[str, tuple[str, ...]]
    """By class name: reasons to look at the mask."""
    flag_details: dict[str, dict[str, str]]
    """By class name and flag: what was found, against what the outlined scans have."""
    unlike: tuple[str, ...]
    """The traits in which the scan is unlike the training scans."""
    confidence: float
    """From 0 to 1, for ranking only; 0 for a scan unlike the training scans."""

    @property
    def volumes_ml(self) -> dict[str, float] | None:
        """By class name; None for a scan without geometry."""
        grid = self.mask.grid
        if not grid.measured:
            return None
        if grid.slice_places is None:
            return {name: count * grid.voxel_size for name, count in self.voxels.items()}
        measured = self.classes.measured_values
        return {name: grid.size_of(among(self.mask.voxels, values)) for name, values in measured.items()}
