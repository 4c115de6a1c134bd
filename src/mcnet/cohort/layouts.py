"""From the folder layouts that users have to a list of cases."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mcnet.cohort.bids import bids_cases, is_bids
from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.declarations import Declared, read_case_list, read_case_table, read_declared
from mcnet.cohort.pairing import (
    embedded_mask,
    grouping_folders,
    match_key,
    note_other_formats,
    paired_cases,
    volume_files_under,
    volumes_in,
)
from mcnet.errors import Refusal, listing
from mcnet.imaging.dicom_files import MASK_MODALITIES, dicom_files, is_dicom, read_header
from mcnet.imaging.masks import plain_name
from mcnet.imaging.reading import DICOM_ENDINGS, HDF5_ENDINGS, ending, stem
from mcnet.storage.files import AnyPath, visible

_MASK_WORDS = re.compile(r"(?<![a-z])(labels?|masks?|seg|segs|segmentations?|gt|truth|manual|laendo)(?![a-z])")
_HELPER_MASK = re.compile(r"(?<![a-z])(brain|body|head|skull|fov)")
"""What a mask is called that only says where to look."""
# The atrium challenge ships a second mask, of the wall, that the benchmark does not use.
_IGNORED = ("lawall",)
_FLATTEN = "Move them up, or list them in a CSV table."


def find_cases(data: Path, findings: Findings, channels: int | None = None) -> tuple[list[Case], Declared]:
    """The cases of a data set, a folder of scans or one scan, in the data set's own order, else by name."""
    if not data.exists():
        raise Refusal(f"{data}: no such file or folder. Check the path.")
    table = data if data.suffix.lower() in (".csv", ".tsv") else data / "cases.csv"
    if table.is_file():
        cases, declared = read_case_table(table), read_declared(table.parent)
    elif data.is_file() or _is_series(data):
        cases, declared = [Case(stem(data.absolute()), (data,), embedded_mask(data))], Declared()
    else:
        declared = read_declared(data)
        if is_bids(data):
            cases, names = bids_cases(data, declared.channels, findings)
            declared = replace(declared, channels=names)
        else:
            cases = _in_folder(data, declared, len(declared.channels) or channels, findings)
        place = {case.name: index for index, case in enumerate(declared.cases)}
        cases = _as_listed(data, sorted(cases, key=lambda case: place.get(case.name, len(place))), findings)
    if not cases:
        raise Refusal(
            f"{data}: holds no scans. Put scans in images/ and their masks, under the same names, in labels/."
        )
    check_names(cases, findings)
    return cases, declared


def check_names(cases: list[Case], findings: Findings) -> None:
    """Each case's name must be its own, and fit to name a file."""
    counts = Counter(match_key(case.name) for case in cases)
    for key in (key for key, count in counts.items() if count > 1):
        files = listing(case.images[0] for case in cases if match_key(case.name) == key)
        findings.problems.append(f"{files}: these have one case name. Keep one, or rename the others.")
    for case in cases:
        if re.search(r"^\.|[/\\\x00-\x1f]", case.name) or not 0 < len(case.name.encode(errors="replace")) <= 200:
            findings.problems.append(f"{case.images[0]}: the case name {case.name!r} cannot name a file. Change it.")


def chosen(cases: list[Case], wanted: AnyPath | Sequence[str]) -> list[Case]:
    """The cases that a list, or a file with one name on a line, asks for."""
    from_file = isinstance(wanted, str | os.PathLike)
    names = read_case_list(Path(str(wanted))) if isinstance(wanted, str | os.PathLike) else list(dict.fromkeys(wanted))
    known = {match_key(case.name): case for case in cases}
    missing = [name for name in names if match_key(name) not in known]
    if missing or not names:
        cause = f"names {listing(missing)}, which cannot be found" if missing else "is empty"
        raise Refusal(f"{wanted if from_file else 'The case list'}: {cause}. Put one case's name on each line.")
    return [known[match_key(name)] for name in names]


def _is_series(folder: Path) -> bool:
    """Whether the folder's own files are slices, and not one multi-frame file for each case."""
    if any(ending(path) not in DICOM_ENDINGS for path in visible(folder)):
        return False
    files = [path for path in visible(folder) if is_dicom(path)]
    headers = (header for header in map(read_header, files) if header.get("Modality") not in MASK_MODALITIES)
    first = next(headers, None)
    return first is not None and first.get("NumberOfFrames") in (None, 1)


def _in_folder(root: Path, declared: Declared, channels: int | None, findings: Findings) -> list[Case]:
    folders = {path.name.lower(): path for path in visible(root) if path.is_dir()}
    images = folders.get("imagestr") or folders.get("images")
    if any(case.images[0].parent != images and case.images[0].exists() for case in declared.cases):
        return [case if case.mask and case.mask.exists() else replace(case, mask=None) for case in declared.cases]
    if images:
        labels = folders.get("labelstr") or folders.get("labels") or folders.get("masks")
        if labels and (labels / "final").is_dir():
            labels = labels / "final"
        for part in filter(None, (images, labels, folders.get("imagests"), folders.get("labelsts"))):
            for nested in grouping_folders(part):
                findings.problems.append(f"{nested}: holds volumes in further sub-folders. {_FLATTEN}")
        cases = paired_cases(images, labels, channels, findings, declared.cases)
        if "imagests" in folders:
            tested = paired_cases(folders["imagests"], folders.get("labelsts"), channels, findings)
            cases += [replace(case, held_out=True) for case in tested]
        return cases
    if "labels" in folders:
        # MONAI Label keeps approved masks in final/; those in original/ are a model's guesses.
        labels = folders["labels"]
        from_monai = (labels / "final").is_dir() or (labels / "original").is_dir()
        cases = paired_cases(root, labels / "final" if from_monai else labels, channels, findings)
        for nested in grouping_folders(root):
            if nested != labels:
                findings.problems.append(f"{nested}: holds volumes in further sub-folders. {_FLATTEN}")
        return [case for case in cases if case.images[0] != labels]
    if (root / "train.list").is_file() and (cases := _benchmark_cases(root)):
        return cases
    return _plain_cases(root, declared, channels, findings)


def _plain_cases(folder: Path, declared: Declared, channels: int | None, findings: Findings) -> list[Case]:
    """Scans as files or as one folder each, at any depth. A nested one is named by its path, as in site_visit."""
    cases = []
    for case in paired_cases(folder, None, channels, findings):
        cases.append(_folder_case(case, declared, findings) if case.images[0].is_dir() else case)
    for group in grouping_folders(folder):
        for case in _plain_cases(group, declared, channels, findings):
            cases.append(replace(case, name=f"{group.name}_{case.name}"))
    return cases


def _benchmark_cases(root: Path) -> list[Case]:
    """The field's HDF5: <id>/mri_norm2.h5 for LA, <id>_norm.h5 for Pancreas-CT, <id>.h5 for ACDC."""
    lists = [path for path in (root / "train.list", root / "test.list") if path.is_file()]
    listed = {match_key(name) for path in lists for name in read_case_list(path)}
    cases = []
    for path in volume_files_under(root):
        if ending(path) in HDF5_ENDINGS:
            names = (stem(path), stem(path).removesuffix("_norm"), path.parent.name)
            if name := next((name for name in names if match_key(name) in listed), None):
                cases.append(Case(name, (path,), embedded_mask(path)))
    return cases


def _as_listed(root: Path, cases: list[Case], findings: Findings) -> list[Case]:
    """Apply train.list and test.list, where the data set has them."""
    training, testing = root / "train.list", root / "test.list"
    tested = chosen(cases, testing) if testing.is_file() and read_case_list(testing) else []
    names = {case.name for case in tested}
    trained = chosen(cases, training) if training.is_file() else [case for case in cases if case.name not in names]
    if both := [case.name for case in trained if case.name in names]:
        raise Refusal(f"{training} and {testing} both list {listing(both)}. Keep each case on one side.")
    if left_out := len(cases) - len(trained) - len(tested):
        findings.note([f"{left_out} scan(s) are in neither train.list nor test.list, and are not used."])
    return trained + [replace(case, held_out=True) for case in tested]


def _bare_name(role: str, path: Path) -> str:
    """A file's name without its case's name, its ending and any word for a mask."""
    return plain_name(re.sub(r"[-.]", " ", _MASK_WORDS.sub("", role.removesuffix(ending(path)))))


def _folder_case(case: Case, declared: Declared, findings: Findings) -> Case:
    """One folder for a case: its scan, and perhaps a mask that its name or its DICOM modality gives away."""
    folder = case.images[0]
    entries = [path for path in volumes_in(folder) if stem(path).lower() not in _IGNORED]

    def role(path: Path) -> str:
        return re.sub(rf"^{re.escape(folder.name.lower())}(?![a-z])", "", path.name.lower())

    note_other_formats(folder, findings)
    files = [path for path in entries if not (is_dicom(path) or ending(path) == ".zip")]
    masks = [path for path in files if _MASK_WORDS.search(role(path))]
    scans = [path for path in files if path not in masks and path.is_file()]
    classes = [plain_name(name) for name in declared.classes.names] if declared.classes else []
    # A file that is named after a class is the target, also beside a brain_mask.
    if targets := [path for path in files if _bare_name(role(path), path) in classes and len(files) > 1]:
        masks, scans = targets, [path for path in scans if path not in targets]
    with suppress(Refusal):  # Reading the scan names the damaged file.
        modalities = {path: read_header(path).get("Modality") for path in dicom_files(folder) if isinstance(path, Path)}
        masks = masks or [path for path, modality in modalities.items() if modality in MASK_MODALITIES]
        # Beside a series, a volume could be its copy or a mask that we fail to recognise.
        scans += [folder] if scans and set(modalities.values()) - set(MASK_MODALITIES) else []
    if len(scans) > 1:
        named = [
            [path for path in scans if plain_name(channel) in re.split(r"[^a-z0-9]+", role(path))]
            for channel in declared.channels
        ]
        if named and all(len(paths) == 1 for paths in named):
            scans = [paths[0] for paths in named]
        else:
            findings.problems.append(
                f"{folder}: holds several volumes ({listing(path.name for path in scans)}). Put 'mask' in the mask's "
                "name, name the channels in dataset.json, or list the files in a CSV table."
            )
    if len(masks) > 1:
        findings.problems.append(
            f"{folder}: holds several masks ({listing(path.name for path in masks)}). Keep one, move one file for "
            "each structure into masks/, or list the files in a CSV table."
        )
    for nested in visible(folder):
        if nested.is_dir() and nested not in masks and (unused := volume_files_under(nested)):
            findings.problems.append(
                f"{folder}: is one case, but also holds {listing((path.relative_to(folder) for path in unused), 3)}. "
                "Give each scan a folder of its own, or list the files in a CSV table."
            )
    images = tuple(scans) or (folder,)
    others = [path.name for path in files if path not in (*images, *masks)]
    if others and masks and _HELPER_MASK.search(role(masks[0])) and not any(map(_HELPER_MASK.search, classes)):
        findings.problems.append(
            f"{folder}: {masks[0].name} may not be the target, since {listing(others)} is there too. Name the target's "
            "file after its class, or list the files in a CSV table."
        )
    elif others:
        findings.note(
            [f"{listing(role(folder / name).lstrip('_-. ') for name in others)} in its folder is not used"], case.name
        )
    return Case(case.name, images, masks[0] if masks else embedded_mask(images[0]))
