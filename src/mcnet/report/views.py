"""A scan and its masks, reoriented and cropped for the eye."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from mcnet.cohort.normalisation import subsample
from mcnet.imaging import Volume
from mcnet.imaging.alignment import Reorientation, reorientation_towards
from mcnet.imaging.exports import class_colour, mesh
from mcnet.imaging.resampling import resample
from mcnet.metrics.components import occupied_box
from mcnet.storage.files import replacing

UNCERTAINTY_COLOUR = (255, 80, 20)
_UNKNOWN_COLOUR, _TINT = (110, 60, 190), 0.15
_LONGEST_SIDE = 384
"""No picture has more pixels, so a larger scan is thinned."""
_BRIGHT = 3
"""White is at most this many times as bright as three quarters of the body, however bright its fat or contrast."""
_TRIANGLES = 8000


@dataclass(frozen=True, eq=False)
class View:
    """A scan in 8-bit grey, with its masks and its uncertainty."""

    grey: np.ndarray
    masks: list[np.ndarray]
    """Class indices."""
    uncertainty: np.ndarray | None
    spacing: np.ndarray
    oriented: bool
    indices: list[range]
    """For each axis, the scan's own index of each slice."""
    scan_shape: tuple[int, ...]
    """Along the same axes."""
    heat_colour: tuple[int, int, int] = UNCERTAINTY_COLOUR

    @classmethod
    def of(
        cls,
        scan: Volume,
        masks: Sequence[Volume],
        uncertainty: Volume | None = None,
        values: Sequence[int] | None = None,
        cropped: bool = True,
        thinned: bool = True,
    ) -> View:
        """`values` are the classes' mask values, if not 1, 2, 3 and so on. The first mask is centred."""
        oriented = scan.grid.geometry == "world"
        reorientation = reorientation_towards(scan.grid, np.eye(3)) if oriented else Reorientation()
        spacing = reorientation.grid(scan.grid).spacing
        box = _surroundings(reorientation.apply(masks[0].voxels), spacing) if cropped else (slice(None),) * 3
        shape = reorientation.apply(masks[0].voxels)[box].shape
        steps = [math.ceil(side / _LONGEST_SIDE) if thinned else 1 for side in shape]

        def shown(voxels: np.ndarray) -> np.ndarray:
            return reorientation.apply(voxels)[box][:: steps[0], :: steps[1], :: steps[2]]

        image = shown(scan.channels[0]).astype(np.float32)
        low, high = _window(subsample(image))
        image -= low
        image *= 255 / max(high - low, 1e-12)
        grey = np.ascontiguousarray(image.clip(0, 255, out=image).astype(np.uint8))
        labels = [shown(mask.voxels) for mask in masks]
        if values is not None and list(values) != list(range(1, len(values) + 1)):
            labels = [np.searchsorted([0, *values], part) for part in labels]
        heat = None if uncertainty is None else (255 * shown(uncertainty.voxels)).astype(np.uint8)
        whole = reorientation.grid(scan.grid).shape
        indices = [range(whole[axis])[:: reorientation.signs[axis]][box[axis]][:: steps[axis]] for axis in range(3)]
        labels = [np.ascontiguousarray(part, np.uint8) for part in labels]
        return cls(grey, labels, heat, spacing * steps, oriented, indices, whole)

    @property
    def planes(self) -> dict[int, str]:
        """The axis across each plane, and the plane's name."""
        if self.oriented:
            return {2: "Axial", 1: "Coronal", 0: "Sagittal"}
        return {int(axis): f"Across axis {axis}" for axis in np.argsort(self.grey.shape, kind="stable")}

    def busiest(self, axis: int) -> int:
        """The slice with the most of the first mask."""
        areas = np.count_nonzero(self.masks[0], tuple({0, 1, 2} - {axis}))
        return int(areas.argmax()) if areas.any() else len(areas) // 2

    def tile(self, axis: int, side: int, mask: int | None = 0, uncertainty: bool = False) -> Image.Image:
        """One plane in true proportions, as radiologists read it: the patient's right on the left."""
        size = np.delete(self.grey.shape * self.spacing, axis)
        width, height = np.maximum(np.round(size / size.max() * side), 1).astype(int).tolist()

        cut = (slice(None),) * axis + (self.busiest(axis),)

        def enlarged(plane: np.ndarray) -> np.ndarray:
            values = Image.fromarray(plane.T[::-1, ::-1].astype(np.float32))
            return np.asarray(values.resize((width, height), Image.Resampling.BILINEAR))

        pixels = np.repeat(enlarged(self.grey[cut])[..., None], 3, 2)
        if uncertainty and self.uncertainty is not None:
            strength = np.sqrt(enlarged(self.uncertainty[cut])[..., None] / 255)
            pixels = 0.7 * pixels * (1 - strength) + strength * self.heat_colour
        if mask is not None:
            for index in filter(None, np.unique(self.masks[mask][cut])):
                inside = enlarged(self.masks[mask][cut] == index) >= 0.5
                pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = class_colour(int(index) - 1)
        tile = Image.new("RGB", (side, side))
        tile.paste(Image.fromarray(pixels.astype(np.uint8)), ((side - width) // 2, (side - height) // 2))
        return tile

    def picture(self) -> str:
        """Three planes with the outline, then the same three with the uncertainty."""
        tiles = [
            self.tile(axis, 190, None if uncertainty else 0, uncertainty)
            for uncertainty in (False, True)
            for axis in self.planes
        ]
        buffer = io.BytesIO()
        _sheet([tiles]).save(buffer, "WEBP", quality=70)
        return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()

    def descriptor(self) -> tuple[float, ...]:
        """See `CaseResult.descriptor`."""
        coarse = [resample(part, (3, 3, 3)).ravel() for part in (self.grey / 255, self.masks[0] > 0)]
        return tuple(np.concatenate([*coarse, np.log(self.grey.shape * self.spacing)]).round(3).tolist())

    def meshes(self, mask: int = 0) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each class's index, vertices around the view's middle, and triangles; coarse enough to rotate smoothly."""
        labels = self.masks[mask]
        faces = sum(
            np.count_nonzero(np.diff(np.pad(labels, 1), axis=axis)) * np.prod(np.delete(self.spacing, axis))
            for axis in range(3)
        )
        voxel = max(math.sqrt(2 * faces / _TRIANGLES), float(self.spacing.min()) / 2)
        extent = self.spacing * labels.shape
        shape = np.clip(np.round(extent / voxel), 2, 160).astype(int)
        affine = np.diag([*(extent / shape), 1.0])
        affine[:3, 3] = (extent / shape - extent) / 2
        shares = (
            (int(index), ndimage.gaussian_filter(resample(labels == index, shape.tolist()), 0.7))
            for index in filter(None, np.flatnonzero(np.bincount(labels.ravel())))
        )
        return [(index, *mesh(share, affine)) for index, share in shares if share.max() > 0.5]


def _window(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    if low < -500 and high < 4000:
        return -200, 400  # CT: a soft-tissue window
    body = values[values > low + 0.02 * (high - low)]
    return low, min(high, low + _BRIGHT * (float(np.percentile(body, 75)) - low)) if len(body) else high


def _surroundings(mask: np.ndarray, spacing: np.ndarray) -> tuple[slice, ...]:
    box = occupied_box(mask)
    if box is None:
        return (slice(None),) * 3
    low, high = np.array([(side.start, side.stop) for side in box]).T
    reach = np.maximum(0.75 * ((high - low) * spacing).max() / spacing, 16)
    starts, stops = np.maximum((low + high) / 2 - reach, 0), (low + high) / 2 + reach + 1
    return tuple(map(slice, starts.astype(int).tolist(), stops.astype(int).tolist(), strict=True))


def _sheet(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    pitch = rows[0][0].width + 2
    sheet = Image.new("RGB", (pitch * len(rows[0]) - 2, pitch * len(rows) - 2), (40, 40, 40))
    for down, row in enumerate(rows):
        for across, tile in enumerate(row):
            sheet.paste(tile, (across * pitch, down * pitch))
    return sheet


def write_overlay(
    path: Path,
    scan: Volume,
    masks: Sequence[Volume],
    titles: Sequence[str] = ("Mask",),
    unknown: np.ndarray | None = None,
) -> None:
    """The whole scan in three planes, one row for each mask of class indices. `unknown` voxels are tinted."""
    if unknown is None:
        view = View.of(scan, masks, cropped=False)
    else:
        view = View.of(scan, masks, Volume(_TINT * unknown.astype(np.float32), scan.grid), cropped=False, thinned=False)
        view, titles = replace(view, heat_colour=_UNKNOWN_COLOUR), ["Mask (purple: not drawn)"]
    rows = [[view.tile(axis, 360, number, True) for axis in view.planes] for number in range(len(masks))]
    for title, row in zip(titles, rows, strict=True):
        for name, tile in zip(view.planes.values(), row, strict=True):
            ImageDraw.Draw(tile).text(
                (6, 4), f"{title}, {name.lower()}", font_size=14, stroke_width=2, stroke_fill="black"
            )
    with replacing(path) as partial:
        _sheet(rows).save(partial)
