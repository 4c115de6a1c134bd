"""How much of a mask is drawn: all of it, some slices, some strokes, or all but what is marked to be ignored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcnet.cohort.slices import Slices, Stack, drawn_slices, spread_slices, stacks_of, voxels_of
from mcnet.errors import Refusal
from mcnet.imaging import Grid, Mask, ReadOptions
from mcnet.metrics.components import class_boxes

COMPLETE = "complete"
_RUNS_OF_ONE_CLASS = 3
"""A class counts as drawn in slices, beside others that are complete, from this many on."""


@dataclass(frozen=True, eq=False)
class Outline:
    """A mask, as it was understood."""

    mask: Mask
    form: str = COMPLETE
    """In words."""
    known: np.ndarray | None = None
    """The voxels of which it says anything; None for all."""
    own_slices: dict[int, Slices] = field(default_factory=dict)
    """The values that are drawn on other slices than the rest. Elsewhere, the background may hold them."""

    @property
    def is_empty(self) -> bool:
        """Whether nothing is drawn, not even background."""
        return not (self.mask.values if self.known is None else self.known).any()

    def known_of(self, value: int) -> np.ndarray | None:
        """Where it says yes or no of one value; None for everywhere."""
        if value not in self.own_slices:
            return self.known
        return voxels_of(self.own_slices[value], self.mask.values.shape) | (self.mask.values > 0)


def understood(source: object, mask: Mask, grid: Grid, options: ReadOptions, asks: bool = True) -> Outline:
    """Work out what a mask leaves unknown.

    Args:
        source: Names the mask in a refusal.
        mask: As it was read.
        grid: Its scan's.
        options: They may settle it.
        asks: Whether to refuse a mask that could be one drawn slice or a flat structure. Otherwise it is complete.
    """
    if mask.is_unedited:
        return Outline(mask)
    if options.outlines != COMPLETE and mask.ignored is None and mask.background is None:
        mask = _without_filler(source, mask, options)
    if options.outlines != COMPLETE and mask.background is not None:
        return _partly_known(mask, mask.background | (mask.values > 0), "strokes")
    if mask.ignored is not None:
        return _partly_known(mask, ~mask.ignored | (mask.values > 0), "with an ignore label")
    if options.outlines == "strokes" and mask.values.any():
        raise Refusal(
            f"{source}: has no strokes on the background, which --outlines strokes needs. Draw some in a segment "
            "named background, or give their value with --background-label."
        )
    if options.outlines == COMPLETE or not mask.values.any():
        return Outline(mask)
    return _sliced_or_complete(source, mask, grid, options.outlines == "slices", asks)


def thinned(mask: Mask, axes: Sequence[int]) -> Outline:
    """A complete mask, as if only one slice had been drawn across each of `axes`."""
    slices = spread_slices(mask.values > 0, axes)
    known = voxels_of(slices, mask.values.shape)
    return Outline(replace(mask, values=mask.values * known), _in_words(slices), known) if slices else Outline(mask)


def _without_filler(source: object, mask: Mask, options: ReadOptions) -> Mask:
    """A value that fills a scan out to its edges is no organ."""
    values = mask.values
    ends = [0, -1]
    edges = [values[ends][:, ends], values[ends][:, :, ends], values[:, ends][:, :, ends]]
    value = int(np.median(np.concatenate([edge.ravel() for edge in edges])))
    filler = values == value if value else None
    if filler is None or filler.mean() < 0.5 or not values[~filler].any():
        return mask
    if options.outlines == "auto":
        what, fixes = f"the value {value}", (f"give --ignore-label {value}", f"give --background-label {value}")
        if value in mask.names:
            what, fixes = repr(mask.names[value]), ("call it ignore", "call it background")
        raise Refusal(
            f"{source}: {what} fills {filler.mean():.0%} of the scan, out to its edges. If it means 'not drawn', "
            f"{fixes[0]}; if it is the background, {fixes[1]}; if it is a structure, give --outlines complete."
        )
    return replace(mask, values=values * ~filler, ignored=filler)


def _partly_known(mask: Mask, known: np.ndarray, form: str) -> Outline:
    if known.all():
        return Outline(mask)
    return Outline(mask, f"{form}, {100 * known.mean():.3g}% known", known)


def _sliced_or_complete(source: object, mask: Mask, grid: Grid, is_sliced: bool, asks: bool) -> Outline:
    inside = mask.values > 0
    stacks = stacks_of(inside, grid.spacing)
    if is_sliced or any(stack.is_drawn_in_slices for stack in stacks):
        slices = drawn_slices(inside, stacks)
        if is_sliced or _leave_gaps(slices):
            return Outline(mask, _in_words(slices), voxels_of(slices, grid.shape), _own_slices(mask.values, slices))
    elif asks and any(stack.is_in_doubt for stack in stacks):
        raise Refusal(
            f"{source}: its outlines are only one slice thick. If other slices were left undrawn, give --outlines "
            "slices; if that is all there is to outline, --outlines complete."
        )
    own = {}
    for value, box in class_boxes(mask.values).items():
        for stack in stacks_of(mask.values[box] == value, grid.spacing):
            if stack.is_continued and stack.runs >= _RUNS_OF_ONE_CLASS and _holds_all(stack, mask.values[box] == value):
                own[value] = frozenset((axis, index + box[axis].start) for axis, index in stack.slices)
    if not own:
        return Outline(mask)
    parts = (f"{mask.names.get(value, f'value {value}')} on {len(slices)} slices" for value, slices in own.items())
    return Outline(mask, f"complete, but for {' and '.join(parts)}", own_slices=own)


def _holds_all(stack: Stack, inside: np.ndarray) -> bool:
    return not (inside & ~voxels_of(stack.slices, inside.shape)).any()


def _leave_gaps(slices: Slices) -> bool:
    """A hollow shell has flat caps, but only a run of neighbouring slices holds the rest of it."""
    inner = sum((axis, index - 1) in slices and (axis, index + 1) in slices for axis, index in slices)
    return 2 * inner < len(slices)


def _own_slices(values: np.ndarray, slices: Slices) -> dict[int, Slices]:
    """A class that skips a slice between two of its own was drawn by itself, and then so is one that shares none."""
    on_slice = {}
    for axis, index in slices:
        plane = np.moveaxis(values, axis, 0)[index]
        crossings = voxels_of(slices - {(axis, index)}, values.shape) if len(dict(slices)) > 1 else None
        if crossings is not None:
            plane = plane[~np.moveaxis(crossings, axis, 0)[index]]
        on_slice[axis, index] = set(np.unique(plane[plane > 0]).tolist())
    has = {
        value: frozenset(place for place in slices if value in on_slice[place])
        for value in set().union(*on_slice.values())
    }
    skipping = {value for value, own in has.items() if any(_lies_between(place, own) for place in slices - own)}
    alone = {value for value, own in has.items() if all(len(on_slice[place]) == 1 for place in own)}
    return {value: has[value] for value in sorted(skipping | alone)} if skipping else {}


def _lies_between(place: tuple[int, int], slices: Slices) -> bool:
    indices = [index for axis, index in slices if axis == place[0]]
    return bool(indices) and min(indices) < place[1] < max(indices)


def _in_words(slices: Slices) -> str:
    counts = sorted(Counter(axis for axis, _ in slices).items())
    if len(counts) == 1:
        return f"{len(slices)} slice(s) across axis {counts[0][0]}"
    return f"{len(slices)} slices: " + ", ".join(f"{count} across axis {axis}" for axis, count in counts)
