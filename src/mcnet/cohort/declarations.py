"""The text files in which users describe a cohort: dataset.json, case lists and the CSV table."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcnet.cohort.cases import Case
from mcnet.cohort.classes import Classes
from mcnet.errors import Refusal, listing, note
from mcnet.imaging.masks import BACKGROUND, IGNORE_NAMES, MAX_LABEL_VALUE, plain_name
from mcnet.imaging.reading import ReadOptions, stem
from mcnet.storage.files import read_json, read_text

_COLUMN_SYNONYMS = {"label": "mask", "scan": "image", "case_id": "case", "patient_id": "patient", "subject": "patient"}
_COLUMNS = ("case", "mask", "patient", "split", "series")
_NO_VALUE = ("na", "n/a", "#n/a", "nan", "none", "null", "-")


@dataclass(frozen=True)
class Declared:
    """What dataset.json says, in nnU-Net's or the Decathlon's keys."""

    classes: Classes | None = None
    channels: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    """Those that it lists, in its order. Their files need not exist."""
    ignore_label: int | None = None
    background_label: int | None = None
    """Where the background has a value other than 0, it is drawn in strokes."""

    def completing(self, options: ReadOptions) -> ReadOptions:
        """The options, with the labels that are declared here and not there."""
        return replace(
            options,
            ignore_label=options.ignore_label or self.ignore_label,
            background_label=options.background_label or self.background_label,
        )


def read_declared(folder: Path) -> Declared:
    """A folder's dataset.json; nothing is declared without one."""
    path = folder / "dataset.json"
    if not path.is_file():
        return Declared()
    content = read_json(path)
    try:
        content = {key.strip().lower(): value for key, value in content.items()}
        channels = content.get("channel_names", content.get("modality", {}))
        return replace(
            _labels(path, content["labels"]) if "labels" in content else Declared(),
            channels=tuple(str(channels[key]).strip() for key in sorted(channels, key=int)),
            cases=_listed_cases(folder, content),
        )
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Refusal(
            f"{path}: its labels, channel names or training list are malformed ({error}). Write it like "
            f'{{"channel_names": {{"0": "CT"}}, '
            '"labels": {"background": 0, "liver": 1}}.'
        ) from None


def _listed_cases(folder: Path, content: dict[str, Any]) -> tuple[Case, ...]:
    """The Decathlon's `training` list, or nnU-Net's `dataset`."""

    def file(text: str | None) -> Path | None:
        return folder / text.replace("\\", "/") if text else None

    entries = [(None, entry["image"], entry.get("label")) for entry in content.get("training", [])]
    if isinstance(content.get("dataset"), dict):
        entries += [(name, entry["images"], entry.get("label")) for name, entry in content["dataset"].items()]
    cases = []
    for name, images, label in entries:
        scans = tuple(filter(None, map(file, images if isinstance(images, list) else [images])))
        cases.append(Case(name or stem(scans[0]), scans, file(label)))
    return tuple(cases)


def _labels(path: Path, labels: dict[str, Any]) -> Declared:
    by_value = all(key.strip().isdigit() and isinstance(value, str) for key, value in labels.items())
    pairs = [(value, key) if by_value else (key, value) for key, value in labels.items()]
    stated = [
        (name.strip(), sorted(map(float, value if isinstance(value, list) else [value]))) for name, value in pairs
    ]
    regions = {name: tuple(map(int, values)) for name, values in stated if values != [0]}
    is_whole = all(value.is_integer() and 0 <= value <= MAX_LABEL_VALUE for _, values in stated for value in values)
    is_distinct = len({tuple(values) for _, values in stated}) == len(dict(stated)) == len(stated)

    def special(names: tuple[str, ...]) -> int | None:
        return next((regions.pop(name)[0] for name in list(regions) if plain_name(name) in names), None)

    ignore, background = special(IGNORE_NAMES), special((BACKGROUND,))
    are_classes = all(values and not {0, ignore, background} & set(values) for values in regions.values())
    if not (regions and is_whole and is_distinct and are_classes):
        raise Refusal(f"{path}: each class needs its own name and its own whole value, 1 to {MAX_LABEL_VALUE}.")
    return Declared(Classes.of_regions(regions), ignore_label=ignore, background_label=background)


def read_case_list(path: Path) -> list[str]:
    """One name on a line. Lines that start with # are comments."""
    lines = (line.strip().strip('"').strip() for line in read_text(path).splitlines())
    names = [stem(Path(line)) if "." in line else line for line in lines if line and not line.startswith("#")]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise Refusal(f"{path}: lists {listing(repeated)} more than once. Keep one line for each case.")
    return names


def read_case_table(path: Path) -> list[Case]:
    """Columns: image (or image_0, image_1, ...), and optionally case, mask, patient, split and series."""
    columns, rows = _table(path)
    images = [name for name in columns if re.fullmatch(r"image_?\d*", name)]
    images.sort(key=lambda name: int(name.removeprefix("image").strip("_") or 0))
    if ignored := [name for name in columns if name and name not in (*_COLUMNS, *images)]:
        note(f"{path}: the column(s) {listing(ignored)} are not used; those known are image, {listing(_COLUMNS)}.")
    cases = []
    for line, row in rows:
        if any(row[len(columns) :]):
            raise Refusal(f"{path}, line {line}: has more cells than the header. Put quotes around cells with commas.")
        # NA may be a patient's initials, and dropping it would let that patient's scans cross a split.
        filled = ((name, cell) for name, cell in zip(columns, row, strict=False) if cell)
        cells = {name: cell for name, cell in filled if name in ("case", "patient") or cell.lower() not in _NO_VALUE}
        split = cells.get("split", "train").lower()
        if split not in ("train", "test"):
            raise Refusal(f"{path}, line {line}: the split is {cells['split']!r}. Write train or test.")
        if not set(images) <= set(cells):
            raise Refusal(f"{path}, line {line}: has no path under {listing(images)}. Fill it in, or remove the line.")
        files = {name: path.parent / cell.replace("\\", "/") for name, cell in cells.items()}
        scans = tuple(files[name] for name in images)
        name = cells.get("case", stem(scans[0]))
        cases.append(
            Case(name, scans, files.get("mask"), cells.get("patient", ""), split == "test", cells.get("series"))
        )
    return cases


def _is_comment(row: list[str]) -> bool:
    """A case may well be called #12."""
    return row[0].startswith("#") and (row[0].startswith("# ") or not any(row[1:]))


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise Refusal(f"{path}, line {reader.line_num}: {error}. Save the table again as CSV.") from None
        rows = [(line, row) for line, row in rows if any(row) and not _is_comment(row)]
        for place, (_, row) in enumerate(rows):
            columns = [_COLUMN_SYNONYMS.get(name, name) for name in (cell.lower().replace(" ", "_") for cell in row)]
            if {"image", "image_0", "image_1", "image0", "image1", "image_0000"} & set(columns):
                known = [name for name in columns if name in ("image", *_COLUMNS)]
                if len(known) != len(set(known)):
                    raise Refusal(f"{path}: its header names a column twice. Keep one of each.")
                return columns, [entry for entry in rows[place + 1 :] if entry[1] != row]
    raise Refusal(f"{path}: has no header row with an image column. Start it with case,image,mask,patient.")
