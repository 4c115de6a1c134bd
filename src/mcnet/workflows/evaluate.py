"""mcnet evaluate: score any tool's masks against true ones."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mcnet import errors
from mcnet.cohort import Case, Classes, Findings
from mcnet.cohort.cases import plain_name
from mcnet.cohort.layouts import chosen, find_cases
from mcnet.cohort.pairing import by_name, pair_masks, volumes_in
from mcnet.errors import Refusal, listing, note
from mcnet.files import AnyPath, read_json, rebuilt, visible
from mcnet.imaging import Grid, Mask, ReadOptions, read_mask
from mcnet.imaging.masks import own_grid
from mcnet.imaging.reading import stem
from mcnet.metrics import SCORE_NAMES, Scores, score
from mcnet.workflows.folders import PREDICTION, take
from mcnet.workflows.progress import tracked


@dataclass(frozen=True)
class Evaluation:
    cases: dict[str, dict[str, Scores]]
    """By case, then by class name."""
    unit: str
    tolerance: float = 1.0

    @property
    def classes(self) -> dict[str, dict[str, float | None]]:
        """Each class's means over the cases in which either mask has it."""
        names = next(iter(self.cases.values()))
        return {name: _means([asdict(scores[name]) for scores in self.cases.values()]) for name in names}

    @property
    def mean(self) -> dict[str, float | None]:
        """Over the classes."""
        return _means(list(self.classes.values()))

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(scores.status for case in self.cases.values() for scores in case.values())
        return {status: found[status] for status in ("scored", "missed", "spurious", "absent")}

    def case_dice(self) -> dict[str, float]:
        """Each case's mean over its classes."""
        means = {name: _means([asdict(one) for one in scores.values()])["dice"] for name, scores in self.cases.items()}
        return {name: dice for name, dice in means.items() if dice is not None}

    def as_json(self) -> dict[str, Any]:
        return {"mean": self.mean, "classes": self.classes, "counts": self.counts, **asdict(self)}


def _means(rows: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    columns = {name: [row[name] for row in rows if row[name] is not None] for name in SCORE_NAMES}
    return {name: float(np.mean(values)) if values else None for name, values in columns.items()}


def score_classes(
    predicted: np.ndarray, truth: np.ndarray, grid: Grid, values: Iterable[int], tolerance: float = 1.0
) -> dict[int, Scores]:
    return {value: score(predicted == value, truth == value, grid.spacing.tolist(), tolerance) for value in values}


def evaluate(
    predictions: AnyPath,
    truth: AnyPath,
    *,
    cases: AnyPath | Sequence[str] | None = None,
    tolerance: float = 1.0,
    **options: Any,
) -> Evaluation:
    """`truth` is a mask, a folder of masks or a data set. `options` are the fields of `ReadOptions`."""
    reading, folder = take(ReadOptions, options, last=True), Path(predictions)
    wanted, declared, channels = _true_cases(Path(truth), cases)
    predicted = _predicted_files(folder, wanted, Path(truth).is_file() and len(wanted) == 1)
    known = declared or _model_classes(folder)
    names, scored, units = known.by_value if known else {}, {}, set()
    used: tuple[set[int], set[int]] = (set(), set())
    for case in tracked(wanted, "Scoring"):
        grid = _grid(case, predicted[case.name], channels, reading)
        paths = (case.mask or case.images[0], predicted[case.name])
        masks = [read_mask(path, grid, reading) for path in paths]
        if not known and paths[0].is_dir() and len(masks[0].names) > 1 and not masks[1].names:
            raise Refusal(f"{paths[0]}: its structures have no values to match by. Give them some in dataset.json.")
        true, guess = (_by_value(path, mask, names) for path, mask in zip(paths, masks, strict=True))
        present = [set(np.unique(values[values > 0]).tolist()) for values in (true, guess)]
        for seen, found in zip(used, present, strict=True):
            seen |= found
        scored[case.name] = score_classes(guess, true, grid, present[0] | present[1], tolerance)
        units.add("mm" if grid.measured else "voxel")
    if len(units) > 1:
        raise Refusal(f"{truth}: some masks have geometry and some have none, so their units differ. Give --spacing.")
    if all(used) and not used[0] & used[1] and not (declared and used[1] <= set(declared.values)):
        raise Refusal(
            f"{folder}: its masks use the value(s) {listing(sorted(used[1]))}, and the true ones "
            f"{listing(sorted(used[0]))}. Relate them with --label-map, such as {max(used[0])}={min(used[1])}."
        )
    names = {value: names.get(value, f"label {value}") for value in sorted({*names, *used[0], *used[1]} or {1})}
    table = {
        case: {name: found.get(value, Scores("absent")) for value, name in names.items()}
        for case, found in scored.items()
    }
    return Evaluation(table, units.pop(), tolerance)


def _model_classes(predictions: Path) -> Classes | None:
    """Where the masks are mcnet's own."""
    for path in (predictions / PREDICTION, predictions.parent / PREDICTION):
        if path.is_file():
            with errors.reading(path, "the record of a prediction"):
                return rebuilt(Classes, read_json(path)["classes"])
    return None


def _true_cases(truth: Path, wanted: AnyPath | Sequence[str] | None) -> tuple[list[Case], Classes | None, int]:
    """A data set's cases with masks; or, where there are none, each volume found is itself a true mask."""
    findings = Findings()
    found, declared = find_cases(truth, findings)
    outlined = [case for case in found if case.mask]
    if not outlined:
        if truth.suffix.lower() == ".csv" or any(
            path.name.lower() in ("images", "imagestr") for path in visible(truth)
        ):
            raise Refusal(f"{truth}: is a data set without masks. Give the folder of the true masks.")
        findings = Findings()
        files = {stem(truth): truth} if truth.is_file() else by_name(volumes_in(truth), findings)
        outlined = [Case(name, (path,)) for name, path in files.items()]
    findings.refuse_problems()
    channels = len(declared.channels) or len(outlined[0].images)
    if wanted is not None:
        return chosen(outlined, wanted), declared.classes, channels
    if any(case.held_out for case in found) and not any(case.held_out for case in outlined):
        raise Refusal(f"{truth}: its test scans have no masks. To score other cases, list them with --cases.")
    return [case for case in outlined if case.held_out] or outlined, declared.classes, channels


def _predicted_files(folder: Path, wanted: list[Case], single: bool) -> dict[str, Path]:
    if not folder.exists():
        raise Refusal(f"{folder}: no such file or folder. Check the path.")
    if folder.is_file() and single:
        return {wanted[0].name: folder}
    findings = Findings()
    files = by_name(
        [folder] if folder.is_file() else volumes_in(folder / "masks" if (folder / "masks").is_dir() else folder),
        findings,
    )
    findings.refuse_problems()
    names = [case.name for case in wanted]
    paired = pair_masks(names, files, findings)
    if not paired:
        # The true masks may be the ones with a suffix such as _gt.
        reverse = pair_masks(files, {name: Path(name) for name in names}, findings)
        paired = {str(name): files[predicted] for predicted, name in reverse.items()}
    if missing := [name for name in names if name not in paired]:
        raise Refusal(f"{folder}: has no mask for {listing(missing)}. Predict those, or choose others with --cases.")
    if unused := len(files) - len(paired):
        note(f"{unused} predicted mask(s) are not among the cases scored.")
    return paired


def _grid(case: Case, predicted: Path, channels: int, reading: ReadOptions) -> Grid:
    if case.mask:
        return case.read(channels, reading).grid
    grid = own_grid(case.images[0]) or own_grid(predicted)
    if grid is None:
        raise Refusal(f"{case.images[0]}: can only be placed by its scan. Give the whole data set as --truth.")
    return grid if grid.measured else Grid.plain(grid.shape, reading.spacing)


def _by_value(path: Path, mask: Mask, names: dict[int, str]) -> np.ndarray:
    """Named structures take the value that their name has so far; `names` learns the new ones."""
    if not mask.names:
        return mask.values
    table = np.zeros(max(mask.names) + 1, np.uint16)
    for value, name in mask.names.items():
        same = [known for known, text in names.items() if plain_name(text) == plain_name(name)]
        if not same and names.get(value, f"label {value}") != f"label {value}":
            same = [max(names) + 1]
            note(f"{path}: {name!r} is none of {listing(names.values())}, and is scored as a class of its own.")
        table[value] = same[0] if same else value
        names[int(table[value])] = names[same[0]] if same and same[0] in names else name
    return table[mask.values]
