"""Deriving a plan from a cohort's facts. Only the training scans and the masks in use take part."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from mcnet.cohort.appearance import Appearance
from mcnet.cohort.cohort import Cohort
from mcnet.cohort.normalisation import DECLARED_SCHEMES, Normalisation, Scheme
from mcnet.cohort.plan import Plan, Triple, Usual
from mcnet.cohort.sides import is_symmetric
from mcnet.errors import Refusal, dimensions
from mcnet.imaging import Grid
from mcnet.imaging.alignment import THICK, reorientation_towards, slice_axis
from mcnet.imaging.grid import Geometry

_CONTEXT = 1.15
"""A patch is at most this many times as wide as the target, unless it would be tiny."""
_VOXELS_ACROSS = 3
"""The thinnest class keeps at least this many voxels across."""
_VOXELS_ACROSS_STROKES = 4
"""Strokes show no border, and what is nearest to a thin class's strokes is thicker than that class."""
_SLIVER = 8
"""Targets that span more patches than this leave a patch unable to tell where it is."""
_THICKNESSES_FOR_CONTEXT = (0.5, 1.4)
"""The coarsest spacing for such targets, in thicknesses of the median class and of the thinnest."""
_COMPONENT_THICKNESSES = 1.5
"""The coarsest spacing, in thicknesses of a small component. It leaves a round one three voxels across."""
_PIECE = 0.02
"""The share of a structure from which a component is more than a speck."""
_NEAR_EDGE = 2
"""In voxels."""


@dataclass(frozen=True)
class PlanRequest:
    """What a recipe and a device ask of the plan."""

    patch_voxels: int
    patch: Triple | None = None
    spacing: tuple[float, float, float] | None = None
    as_published: bool = False
    """Keep the resolution, and use the paper's five even levels."""
    normalisation: Scheme = "robust"
    """For a channel that is not CT and declares no scheme."""
    keep_small_components: bool = True
    coarsen_for_context: bool = True


def make_plan(cohort: Cohort, request: PlanRequest) -> Plan:
    """The plan for a cohort without problems, within what the request allows."""
    grids = [cohort.scans[case.name].grid for case in cohort.training]
    geometry: Geometry = "world" if any(grid.geometry == "world" for grid in grids) else grids[0].geometry
    frame, thick = _frame(grids)

    def extents(grid: Grid, voxels: np.ndarray) -> np.ndarray:
        order = reorientation_towards(grid, frame, slice_axis(grid) if thick else None).order
        return (voxels * grid.spacing)[list(order)]

    native = np.median([extents(grid, np.ones(3)) for grid in grids], 0)
    scan = np.median([extents(grid, np.array(grid.shape)) for grid in grids], 0)
    target = np.max([extents(grid, box) for grid, box in _target_boxes(cohort)], 0)
    across = 0 if thick else _flat_axis(scan) if geometry == "none" else None
    # Without geometry a flat stack is still taken to have thick slices, so that no layer mixes them too early.
    stretch = np.where((np.arange(3) == across) & (geometry == "none"), 4.0, 1.0)
    spacing = np.array(request.spacing) if request.spacing else native
    if not (request.spacing or request.as_published):
        spacing = _spacing(cohort, request, native * stretch, target * stretch) / stretch
    wanted = request.patch or _patch(target / spacing, scan / spacing, spacing * stretch, request.patch_voxels)
    kernels, strides = _levels(np.array(wanted), spacing * stretch, request.as_published)
    patch = _fitted(wanted, strides, exact=request.patch is not None)
    normalisation = tuple(_normalisation(cohort, n, request.normalisation) for n in range(len(cohort.channels)))
    return Plan(
        geometry=geometry,
        frame=tuple(map(tuple, frame.round(6).tolist())),
        slice_axis=across,
        spacing=tuple(spacing.round(5 if spacing.min() > 0.1 else 9).tolist()),
        normalisation=normalisation,
        patch=patch,
        kernels=kernels,
        strides=strides,
        flip_axes=_flip_axes(cohort, frame),
        sparse=bool(np.prod(np.minimum(patch * spacing / scan, 1)) < 0.35 or _foreground_share(cohort) < 0.01),
        class_sizes=_class_sizes(cohort),
        usual=tuple(_usual(cohort, indices) for indices in cohort.classes.measured.values()),
        smallest_components=_smallest_components(cohort),
        appearance=Appearance.of(
            [(cohort.scans[case.name].quantiles, cohort.scans[case.name].grid) for case in cohort.training],
            [channel.kind == "ct" for channel in normalisation],
        ),
    )


def _frame(grids: list[Grid]) -> tuple[np.ndarray, bool]:
    """Right, anterior, superior; or for thick slices the cohort's own mean axes, with the slice axis first."""
    stacks = [grid for grid in grids if slice_axis(grid) is not None]
    if 2 * len(stacks) < len(grids):
        return np.eye(3), False
    normal = stacks[0].directions[:, slice_axis(stacks[0])]
    frame = np.roll(np.eye(3), -int(np.argmax(np.abs(normal) + np.array([0, 1e-4, 2e-4]))), axis=1)
    for members in (stacks[:1], stacks):
        reoriented = [reorientation_towards(grid, frame, slice_axis(grid)).grid(grid).directions for grid in members]
        left, _, right = np.linalg.svd(np.mean(reoriented, 0))
        frame = left @ right
    return frame, True


def _flat_axis(shape: np.ndarray) -> int | None:
    return int(shape.argmin()) if 6 * shape.min() <= np.median(shape) else None


def _target_boxes(cohort: Cohort) -> list[tuple[Grid, np.ndarray]]:
    found = []
    for case in cohort.labelled:
        if boxes := [structure.box for structure in cohort.masks[case.name].structures.values()]:
            found.append((cohort.scans[case.name].grid, np.max(boxes, 0)[1] - np.min(boxes, 0)[0]))
    return found


def _spacing(cohort: Cohort, request: PlanRequest, native: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The finest spacing at which the targets' box fits in two patches, as far as thin structures allow."""
    thicknesses = []
    for index in cohort.classes.indices:
        thicknesses.append(np.median([structure.thickness for _, structure in cohort.structures(index)]))
    for_detail = min(thicknesses) / (_VOXELS_ACROSS_STROKES if cohort.drawing == "strokes" else _VOXELS_ACROSS)
    for_context = for_detail
    if request.coarsen_for_context:
        for_context = np.min(np.multiply(_THICKNESSES_FOR_CONTEXT, (np.median(thicknesses), min(thicknesses))))
    for_components = _finest_component(cohort) * _COMPONENT_THICKNESSES if request.keep_small_components else np.inf

    floor = native.min()
    for patches, coarsest in ((2, for_detail), (_SLIVER, for_context)):
        voxels, limit = patches * request.patch_voxels, min(coarsest, for_components)
        while np.prod(target / np.maximum(native, floor)) > voxels and floor * 1.05 <= limit:
            floor *= 1.05
    # A slight change would blur the scans and gain next to nothing.
    return np.maximum(native, floor) if floor > 1.2 * native.min() else native


def _finest_component(cohort: Cohort) -> float:
    """Small components count once half a class's masks have one, or there are three.

    A lone one may be a slip, which must not cost the whole cohort its context. It still keeps a voxel.
    """
    found = []
    for index in cohort.classes.indices:
        by_mask = [structure.component_thicknesses for _, structure in cohort.structures(index) if structure.is_whole]
        if by_mask:
            found.append(statistics.median_low(thicknesses.min() for thicknesses in by_mask))
            found.append(np.sort(np.concatenate(by_mask))[:3].max())
    return float(min(found, default=np.inf))


def _patch(target: np.ndarray, scan: np.ndarray, spacing: np.ndarray, voxels: int) -> np.ndarray:
    size = np.maximum(target * spacing, (target * spacing).max() / 2) * _CONTEXT
    size = np.maximum(size, voxels ** (1 / 3) * spacing.min()) / spacing
    while np.prod(np.minimum(size, scan)) > voxels:
        size *= 0.99
    return np.minimum(size, scan)


def _levels(patch: np.ndarray, spacing: np.ndarray, even: bool) -> tuple[tuple[Triple, ...], tuple[Triple, ...]]:
    """Halve the fine axes first, and convolve across slices only once the voxels are roughly cubes."""
    if even:
        return ((3, 3, 3),) * 5, ((2, 2, 2),) * 4
    kernels, strides = [], []
    levels = 5 if patch.max() >= 96 else 4
    for level in range(levels):
        fine = spacing < THICK * spacing.min()
        kernels.append(tuple(np.where(fine, 3, 1).tolist()))
        stride = np.where(fine & (patch >= 7), 2, 1)
        if level == levels - 1 or (level > 0 and stride.max() == 1):
            break
        strides.append(tuple(stride.tolist()))
        patch, spacing = patch / stride, spacing * stride
    kernels[-1] = (3, 3, 3)
    return tuple(kernels), tuple(strides)


def _fitted(wanted: Triple | np.ndarray, strides: tuple[Triple, ...], exact: bool) -> Triple:
    multiple = np.prod(strides, 0)
    x, y, z = (np.maximum(np.floor(wanted / multiple + 0.55), 1) * multiple).astype(int).tolist()
    if exact and (x, y, z) != tuple(wanted):
        raise Refusal(f"--patch must be a multiple of {dimensions(multiple.tolist())}, such as {x} {y} {z}.")
    return x, y, z


def _normalisation(cohort: Cohort, channel: int, usual: Scheme) -> Normalisation:
    scans = [cohort.scans[case.name] for case in cohort.training]
    looks_like_ct = 2 * sum(scan.is_hounsfield(channel) for scan in scans) > len(scans)
    scheme = DECLARED_SCHEMES.get(cohort.channels[channel].lower(), "ct" if looks_like_ct else usual)
    if scheme != "ct":
        return Normalisation(scheme)
    values = np.concatenate([cohort.masks[case.name].intensities[channel] for case in cohort.labelled])
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    quantiles = np.median([scan.unpadded_quantiles[channel] for scan in scans], 0)
    # Clipping at the target's own range would erase the contrast with whatever borders it.
    margin = max(high - low, 0.02 * float(quantiles[-1] - quantiles[0])) / 2
    window = (low - margin, high + margin)
    if usual == "robust":
        # About the targets' own deviation, which is the scale that the augmentation of grey values assumes.
        return Normalisation("ct", window, float(np.median(values)), margin / 2.5)
    return Normalisation("ct", window, (low + high) / 2, margin)


def _flip_axes(cohort: Cohort, frame: np.ndarray) -> tuple[int, ...]:
    """Only left and right may ever be swapped."""
    axis = int(np.abs(frame[0]).argmax())
    if abs(frame[0, axis]) >= 0.9 and is_symmetric(cohort):
        return (axis,)
    return ()


def _foreground_share(cohort: Cohort) -> float:
    parts = [part for case in cohort.labelled for part in cohort.masks[case.name].structures.values()]
    outlined = sum(part.voxels if part.is_whole else part.component_voxels.sum() for part in parts)
    return outlined / sum(math.prod(cohort.scans[case.name].grid.shape) for case in cohort.labelled)


def _class_sizes(cohort: Cohort) -> tuple[tuple[float, float], ...]:
    ranges = []
    for indices in cohort.classes.measured.values():
        sizes = cohort.volumes(indices) or [0.0]
        ranges.append((min(sizes), max(sizes)))
    return tuple(ranges)


def _usual(cohort: Cohort, indices: tuple[int, ...]) -> Usual:
    pieces, at_edge = 1, False
    for scan, structure in (found for index in indices for found in cohort.structures(index)):
        pieces = max(pieces, int(np.sum(structure.component_voxels >= _PIECE * structure.component_voxels.sum())))
        margin = min(structure.box[0].min(), (scan.grid.shape - structure.box[1]).min())
        at_edge |= bool(margin <= _NEAR_EDGE)
    return Usual(len(cohort.volumes(indices)), pieces, at_edge)


def _smallest_components(cohort: Cohort) -> tuple[float, ...]:
    smallest = []
    for index in cohort.classes.indices:
        sizes = [part.component_voxels.min() * scan.grid.voxel_size for scan, part in cohort.structures(index)]
        smallest.append(float(min(sizes)))
    return tuple(smallest)
