"""Finding each true mask's predicted one, in files or in memory, and reading both onto one grid."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.classes import Classes
from mcnet.cohort.declarations import Declared
from mcnet.cohort.layouts import chosen, find_cases
from mcnet.cohort.pairing import by_name, pair_masks, volumes_in
from mcnet.errors import Refusal, listing, note, reading
from mcnet.imaging import Grid, Mask, ReadOptions, read_mask
from mcnet.imaging.alignment import GridMismatch
from mcnet.imaging.masks import MaskInMemory, own_grid
from mcnet.imaging.reading import open_volume, stem
from mcnet.storage.files import AnyPath, visible
from mcnet.storage.formats import read_stored
from mcnet.validation import rebuilt

PREDICTION = "prediction.json"
_ONLY_CASE = "case"
Source = Path | MaskInMemory


@dataclass(frozen=True)
class MaskPair:
    """One case's two masks."""

    name: str
    true: Source
    predicted: Source
    scan: Case | None
    """Where the truth is a data set."""


@dataclass(frozen=True)
class MaskPairs:
    """All that is to be scored."""

    pairs: list[MaskPair]
    declared: Declared
    """By the truth's dataset.json."""
    models_classes: Classes | None
    """Where the predictions are mcnet's own, and so lie on their scans' grids."""
    channels: int

    def read(self, pair: MaskPair, options: ReadOptions) -> tuple[Mask, Mask, Grid]:
        """The true mask, the predicted one, and the grid that both are then on."""
        grid = self._grid(pair, options)
        true = read_mask(pair.true, grid, options)
        try:
            return true, read_mask(pair.predicted, grid, options), grid
        except GridMismatch as mismatch:
            raise Refusal(
                f"{pair.true} and {pair.predicted}: the true mask's grid is {grid} and the predicted one's is "
                f"{mismatch.own}, or they are turned differently. Either header may be the wrong one, so compare both "
                f"with the scan's.{mismatch.remedy}"
            ) from None

    def _grid(self, pair: MaskPair, options: ReadOptions) -> Grid:
        if pair.scan:
            return pair.scan.read(self.channels, options).grid
        true = own_grid(pair.true)
        # The truth decides the grid, unless its header is the less credible of the two.
        if true is None or (true.geometry == "world" and (true.is_placeholder or self.models_classes)):
            predicted = own_grid(pair.predicted)
            if true is None or (predicted and predicted.geometry == "world" and predicted.shape == true.shape):
                true = predicted
        if true is None:
            raise Refusal(f"{pair.true}: can only be placed by its scan. Give the whole data set as --truth.")
        return true if true.measured else Grid.plain(true.shape, options.spacing)


def find_mask_pairs(predictions: Any, truth: Any, cases: AnyPath | Sequence[str] | None) -> MaskPairs:
    """Pair the arguments of `evaluate` by case name. One mask on each side needs no name."""
    scans: dict[str, Case] = {}
    declared, channels = Declared(), 1
    if _is_path(truth):
        wanted, declared, channels = _true_cases(Path(truth), cases)
        true: dict[str, Source] = {case.name: case.mask or case.images[0] for case in wanted}
        scans = {case.name: case for case in wanted if case.mask}
    else:
        true = _in_memory(truth, "true")
        if cases is not None:
            true = {case.name: true[case.name] for case in chosen([Case(name, ()) for name in true], cases)}
    predicted: Mapping[str, Source]
    predicted = mask_files(Path(predictions)) if _is_path(predictions) else _in_memory(predictions, "predicted")
    if _is_one_mask(predictions) and _is_one_mask(truth) and len(true) == 1:
        matches = dict(zip(true, predicted, strict=True))
    else:
        matches = _matched(true, predicted, predictions if _is_path(predictions) else "The predictions")
    pairs = [MaskPair(name, source, predicted[matches[name]], scans.get(name)) for name, source in true.items()]
    return MaskPairs(pairs, declared, models_classes(predictions), channels)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_one_mask(value: Any) -> bool:
    return Path(value).is_file() if _is_path(value) else not isinstance(value, Mapping)


def _in_memory(given: Any, role: str) -> dict[str, Source]:
    masks = given if isinstance(given, Mapping) else {_ONLY_CASE: given}
    if not masks:
        raise Refusal(f"There are no {role} masks to score.")
    sources: dict[str, Source] = {}
    for name, mask in masks.items():
        if _is_path(mask):
            sources[str(name)] = Path(mask)
        else:
            is_segmentation = hasattr(mask, "mask") and hasattr(mask, "classes")
            volume = open_volume(mask.mask if is_segmentation else mask)[1]
            sources[str(name)] = MaskInMemory(f"the {role} mask of {name}", volume)
    return sources


def models_classes(predictions: Any) -> Classes | None:
    """Those of the model that made these masks, if it is mcnet's."""
    if not _is_path(predictions):
        first = next(iter(predictions.values())) if isinstance(predictions, Mapping) else predictions
        return getattr(first, "classes", None)
    folder = Path(predictions)
    if folder.is_file():
        folder = folder.parent
    for path in (folder / PREDICTION, folder.parent / PREDICTION):
        if path.is_file():
            with reading(path, "the record of a prediction"):
                return rebuilt(Classes, read_stored("prediction", path)["classes"])
    return None


def _true_cases(truth: Path, wanted: AnyPath | Sequence[str] | None) -> tuple[list[Case], Declared, int]:
    """A data set's cases with masks; or, where there are none, each volume found is itself a true mask."""
    findings = Findings()
    found, declared = find_cases(truth, findings)
    outlined = [case for case in found if case.mask]
    if not outlined:
        has_scans = any(path.name.lower() in ("images", "imagestr") for path in visible(truth))
        if has_scans or truth.suffix.lower() == ".csv":
            raise Refusal(f"{truth}: is a data set without masks. Give the folder of the true masks.")
        findings = Findings()
        files = {stem(truth): truth} if truth.is_file() else by_name(volumes_in(truth), findings)
        outlined = [Case(name, (path,)) for name, path in files.items()]
        if not outlined:
            raise Refusal(f"{truth}: holds masks only in sub-folders of sub-folders. Give the folder that they are in.")
    findings.refuse_problems()
    channels = len(declared.channels) or len(outlined[0].images)
    if wanted is not None:
        return chosen(outlined, wanted), declared, channels
    if any(case.held_out for case in found) and not any(case.held_out for case in outlined):
        raise Refusal(f"{truth}: its test scans have no masks. To score other cases, list them with --cases.")
    return [case for case in outlined if case.held_out] or outlined, declared, channels


def mask_files(folder: Path) -> dict[str, Path]:
    """By name: the masks in a folder, or in the one that `train` or `predict` wrote, or one mask."""
    if not folder.exists():
        raise Refusal(f"{folder}: no such file or folder. Check the path.")
    if (folder / "masks").is_dir():
        folder = folder / "masks"
    findings = Findings()
    files = by_name([folder] if folder.is_file() else volumes_in(folder), findings)
    findings.refuse_problems()
    return files


def _matched(true: Collection[str], predicted: Collection[str], source: object) -> dict[str, str]:
    """For each true mask's name, the predicted one's."""
    matches = pair_masks(true, predicted, Findings())
    if not matches:
        # The true masks may be the ones with a suffix such as _gt.
        matches = {name: other for other, name in pair_masks(predicted, true, Findings()).items()}
    if missing := [name for name in true if name not in matches]:
        raise Refusal(f"{source}: has no mask for {listing(missing)}. Predict those, or choose others with --cases.")
    if unused := len(predicted) - len(matches):
        note(f"{unused} predicted mask(s) are not among the cases scored.")
    return matches
