"""The few numbers about each scan and mask that checking and planning need, so that no voxels stay in memory."""

import hashlib
import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from mcnet.cohort.normalisation import subsample
from mcnet.cohort.outlines import COMPLETE, Outline
from mcnet.imaging import Grid, Volume
from mcnet.metrics.components import class_boxes
from mcnet.metrics.scores import borders_the_unknown

QUANTILES = (0.5, 5, 25, 50, 75, 95, 99.5)
_DEEPEST_AIR = -1100
"""In Hounsfield units. Anything lower is padding, for which each scanner has its own value."""
_SPECK_VOXELS = 8
"""A smaller component beside a larger one is a slip of the brush."""
_ISLAND = 0.2
"""As a share of the largest component of a partly drawn structure."""


@dataclass(frozen=True, eq=False)
class ScanFacts:
    """What is kept of a scan."""

    grid: Grid
    fingerprint: str
    """Shared by every copy of the scan, however it is stored."""
    identity: str
    """Changes with any voxel, or with the grid."""
    quantiles: np.ndarray
    """(channels, QUANTILES)"""
    unpadded_quantiles: np.ndarray
    """The same, without the values that lie below air in CT."""
    body_centre: np.ndarray
    """The mean index of the first channel's brighter voxels."""
    patient: str = field(repr=False)
    """DICOM's PatientID, if there is one."""

    def is_hounsfield(self, channel: int) -> bool:
        """Whether a channel has air near -1000 and tissue near 0, which no MR has."""
        lowest, _, _, median, _, _, highest = self.unpadded_quantiles[channel]
        return bool(lowest < -500 and median < 400 and -200 < highest < 4000)


@dataclass(frozen=True, eq=False)
class StructureFacts:
    """What is kept of one value of a mask. If it is drawn only in part, all but `voxels` is a guess at the whole."""

    name: str | None
    voxels: int
    size: float
    """In millilitres, or else voxels."""
    box: np.ndarray
    """The first index and the one past the last, (2, 3)."""
    centre: np.ndarray
    thickness: float
    """Twice the volume over the surface area: a slab's thickness, in the grid's unit."""
    component_voxels: np.ndarray
    """Of each connected component that is more than a speck."""
    component_thicknesses: np.ndarray
    is_whole: bool = True
    """Whether its whole border is drawn."""
    is_stroke: bool = False
    """Whether next to none of it is."""

    def joined(self, other: StructureFacts) -> StructureFacts:
        """Two segments of one class, taken not to touch."""
        voxels = self.voxels + other.voxels
        # With np.minimum and np.maximum inside the call below, mypy takes minutes.
        corners = np.concatenate([self.box, other.box])
        return StructureFacts(
            name=self.name,
            voxels=voxels,
            size=self.size + other.size,
            box=np.array([corners.min(0), corners.max(0)]),
            centre=(self.voxels * self.centre + other.voxels * other.centre) / voxels,
            thickness=voxels / (self.voxels / self.thickness + other.voxels / other.thickness),
            component_voxels=np.append(self.component_voxels, other.component_voxels),
            component_thicknesses=np.append(self.component_thicknesses, other.component_thicknesses),
            is_whole=self.is_whole and other.is_whole,
            is_stroke=self.is_stroke and other.is_stroke,
        )


@dataclass(frozen=True, eq=False)
class MaskFacts:
    """What is kept of a mask."""

    structures: dict[int, StructureFacts]
    identity: str
    intensities: np.ndarray
    """A sample of the scan's values under the mask, (channels, n)."""
    form: str
    """How much of it is drawn, in words."""
    stated_names: tuple[str, ...]
    """Of its structures, empty ones too."""


def _quantiles(ordered: np.ndarray) -> np.ndarray:
    weight, below = np.modf(np.divide(QUANTILES, 100) * (len(ordered) - 1))
    return (1 - weight) * ordered[below.astype(int)] + weight * ordered[np.ceil(below + weight).astype(int)]


def intensity_quantiles(scan: Volume, floor: float = -np.inf) -> np.ndarray:
    """(channels, QUANTILES), of the values above `floor` if there are any."""
    rows = []
    for channel in scan.channels:
        # One full sort is several times faster than the partial sorts of np.percentile.
        ordered = np.sort(subsample(channel), None)
        rows.append(_quantiles(ordered[ordered > floor] if ordered[-1] > floor else ordered))
    return np.array(rows)


def _body_centre(voxels: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    sample = subsample(voxels)
    is_bright = sample > quantiles[0] + 0.25 * (quantiles[-1] - quantiles[0])
    middle = np.array(ndimage.center_of_mass(is_bright)) if is_bright.any() else (np.array(sample.shape) - 1) / 2
    return middle * np.divide(sample.strides, voxels.strides)


def fingerprint(voxels: np.ndarray) -> str:
    """The same for equal voxels in any format, number type or axis order."""
    slowest_first = np.argsort([-abs(stride) for stride in voxels.strides])
    voxels = voxels.transpose(slowest_first)
    sums = [np.zeros(size, np.uint64) for size in voxels.shape]
    for index, plane in enumerate(voxels):
        bits = (plane.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
        bits *= bits >> np.uint64(7) | np.uint64(1)
        sums[0][index] = bits.sum()
        sums[1] += bits.sum(1)
        sums[2] += bits.sum(0)
    profiles = sorted(min(line.tobytes(), line[::-1].tobytes()) for line in sums)
    return hashlib.sha256(b"".join(profiles)).hexdigest()


def _identity(voxels: np.ndarray, context: object) -> str:
    digest = hashlib.sha256(repr((voxels.shape, voxels.strides, voxels.dtype, context)).encode())
    digest.update(voxels.ravel("K").data)
    return digest.hexdigest()[:32]


def scan_identity(scan: Volume) -> str:
    """See `ScanFacts.identity`."""
    return _identity(scan.voxels, scan.affine.round(4).tolist())


def scan_facts(scan: Volume) -> ScanFacts:
    """All that checking and planning need of a scan."""
    unpadded = intensity_quantiles(scan, _DEEPEST_AIR)
    return ScanFacts(
        grid=scan.grid,
        fingerprint="".join(map(fingerprint, scan.channels)),
        identity=scan_identity(scan),
        quantiles=intensity_quantiles(scan),
        unpadded_quantiles=unpadded,
        body_centre=_body_centre(scan.channels[0], unpadded[0]),
        patient=scan.patient,
    )


def mask_facts(outline: Outline, scan: Volume) -> MaskFacts:
    """All that checking and planning need of a mask, which lies on `scan`'s grid."""
    mask, structures = outline.mask, {}
    for value, box in class_boxes(mask.values).items():
        name, known = mask.names.get(value), outline.known_of(value)
        if known is None or not borders_the_unknown(mask.values == value, known):
            structures[value] = _structure(mask.values[box] == value, box, name, scan.grid)
            continue
        box = _likely_box(box, scan.grid)
        drawn = mask.values[box] == value
        nearest = ndimage.distance_transform_edt(~known[box], scan.grid.spacing, False, True)
        guess = _structure(drawn[tuple(nearest)], box, name, scan.grid)
        # An island on a drawn slice is more often a branch than a component.
        main = guess.component_voxels >= _ISLAND * guess.component_voxels.max()
        components = {name: getattr(guess, name)[main] for name in ("component_voxels", "component_thicknesses")}
        border = np.count_nonzero(ndimage.binary_dilation(drawn) & ~drawn & known[box])
        is_stroke = bool(border < math.sqrt(drawn.sum()))
        structures[value] = replace(guess, voxels=int(drawn.sum()), is_whole=False, is_stroke=is_stroke, **components)
    outlined = mask.values > 0
    under = np.stack([channel[outlined] for channel in scan.channels])
    sample = under[:, :: max(1, under.shape[1] // 5000)].astype(np.float32)
    context: object = mask.names
    if outline.form != COMPLETE:
        context = (mask.names, outline.form, outline.known is not None and _identity(outline.known, None))
    return MaskFacts(structures, _identity(mask.values, context), sample, outline.form, mask.stated_names)


def _likely_box(drawn: tuple[slice, ...], grid: Grid) -> tuple[slice, ...]:
    """A structure is taken to reach about as far across its drawn slices as it does along them."""
    low, high = np.array([(side.start, side.stop) for side in drawn]).T
    extent = (high - low) * grid.spacing
    more = np.ceil((np.maximum(extent, np.median(extent)) - extent) / grid.spacing / 2).astype(int) + 1
    starts, stops = np.maximum(low - more, 0), np.minimum(high + more, grid.shape)
    return tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))


def _structure(inside: np.ndarray, box: tuple[slice, ...], name: str | None, grid: Grid) -> StructureFacts:
    numbered, count = ndimage.label(np.pad(inside, 1), np.ones((3, 3, 3)))
    sizes = np.bincount(numbered.ravel())[1:]
    areas = np.zeros(count)
    for axis, step in enumerate(grid.spacing):
        # Components never touch, so a difference between neighbours is a component's number.
        faces = np.abs(np.diff(numbered, axis=axis))
        areas += np.bincount(faces[faces > 0], minlength=count + 1)[1:] / step
    counted = sizes >= min(_SPECK_VOXELS, int(sizes.max()))
    corners = np.array([[side.start for side in box], [side.stop for side in box]])
    return StructureFacts(
        name=name,
        voxels=int(sizes.sum()),
        size=grid.size_of(inside, box[2].start),
        box=corners,
        centre=corners[0] + ndimage.center_of_mass(inside),
        thickness=float(2 * sizes.sum() / areas.sum()),
        component_voxels=sizes[counted],
        component_thicknesses=(2 * sizes / areas)[counted],
    )
