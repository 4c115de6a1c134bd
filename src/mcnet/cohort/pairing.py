"""Finding the scans and masks in a folder, and which belongs to which."""

import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from mcnet.cohort.cases import Case, Findings
from mcnet.errors import listing
from mcnet.imaging.containers import hdf5_has_label
from mcnet.imaging.dicom_files import dicom_files, is_dicom
from mcnet.imaging.reading import DICOM_ENDINGS, HDF5_ENDINGS, ending, stem
from mcnet.storage.files import visible
from mcnet.storage.folders import owner

_OTHER_FORMATS = (".img", ".mnc", ".vtk", ".npy", ".npz", ".tif", ".tiff", ".zip", ".bz2", ".gz", ".tar", ".tgz", ".7z",
                  ".rar", ".mat", ".par", ".gipl", ".vti", ".aim", ".isq")  # fmt: skip


def match_key(name: str) -> str:
    """A case name as it is compared."""
    # macOS stores accented letters decomposed, other systems composed.
    return unicodedata.normalize("NFC", name).casefold()


def volumes_in(folder: Path) -> list[Path]:
    """The volume files in a folder, and the sub-folders that hold DICOM or volume files."""
    return [
        path
        for path in visible(folder)
        if (any(dicom_files(path)) or any(map(_is_volume, visible(path))) if path.is_dir() else _is_volume(path))
    ]


def _is_volume(path: Path) -> bool:
    if ending(path) == ".zip":
        # A damaged archive is a case, so that reading it names the damage.
        return not zipfile.is_zipfile(path) or any(dicom_files(path))
    return bool(ending(path)) or is_dicom(path)


def note_other_formats(folder: Path, findings: Findings) -> None:
    """Name the files there that may hold a scan or a mask, and are not read."""
    names = []
    for path in visible(folder):
        is_data_of_header = any(path.with_suffix(end).exists() for end in (".hdr", ".nhdr")) or ".raw" in path.suffixes
        if path.suffix.lower() in _OTHER_FORMATS and path.is_file() and not (_is_volume(path) or is_data_of_header):
            names.append(path.name)
    if names:
        findings.note([f"{folder}: {listing(names, 3)} are not read in that format. Unpack or convert them."])


def volume_files_under(folder: Path) -> list[Path]:
    """At any depth, but for DICOM files and what is hidden."""
    found = []
    for path in visible(folder):
        if path.is_dir() and not owner(path):
            found += volume_files_under(path)
        elif ending(path) not in DICOM_ENDINGS:
            found.append(path)
    return found


def grouping_folders(folder: Path) -> list[Path]:
    """The sub-folders that are no case themselves, but hold volume files further down."""
    cases = volumes_in(folder)
    return [
        path
        for path in visible(folder)
        if path.is_dir() and path not in cases and not owner(path) and volume_files_under(path)
    ]


def by_name(paths: list[Path], findings: Findings) -> dict[str, Path]:
    """Files by case name. Two with one name are a problem."""
    groups = defaultdict(list)
    for path in paths:
        groups[match_key(stem(path))].append(path)
    for group in groups.values():
        if len(group) > 1:
            findings.problems.append(f"{listing(group)}: these have one case name. Keep one, or rename the others.")
    return {stem(group[0]): group[0] for group in groups.values()}


def embedded_mask(image: Path) -> Path | None:
    """The scan's own file, if that holds a mask too."""
    return image if ending(image) in HDF5_ENDINGS and hdf5_has_label(image) else None


def paired_cases(
    images: Path, labels: Path | None, channels: int | None, findings: Findings, listed: Sequence[Case] = ()
) -> list[Case]:
    """The scans of one folder, each with the mask of its name in another.

    Args:
        images: The folder of the scans.
        labels: That of the masks.
        channels: How many each case has; None where that is not declared.
        findings: Receives the problems and notes.
        listed: Cases from dataset.json. Where such a one's mask exists, it stands before any found by name.
    """
    for folder in filter(None, (images, labels)):
        note_other_formats(folder, findings)
    masks = by_name(volumes_in(labels), findings) if labels else {}
    scans = _with_channels(by_name(volumes_in(images), findings), masks, channels, findings)
    names = {file: name for name, files in scans.items() for file in files}
    paired = {names.get(case.images[0], case.name): case.mask for case in listed if case.mask and case.mask.exists()}
    paired = {name: mask for name, mask in paired.items() if name in scans}
    taken = set(paired.values())
    masks = {name: path for name, path in masks.items() if path not in taken}
    unpaired = [name for name in scans if name not in paired]
    paired |= {scan: masks[mask] for scan, mask in pair_masks(unpaired, masks, findings).items()}
    orphans = [path for path in masks.values() if path not in paired.values()]
    for path in orphans:
        cause = f"no scan in {images} has this mask's name"
        if twins := [paired[scan].name for scan in pair_masks(paired, [stem(path)], Findings())]:
            cause = f"its scan also has the mask {twins[0]}"
        findings.problems.append(f"{path}: {cause}. Rename or remove it.")
    return [Case(name, files, paired.get(name) or embedded_mask(files[0])) for name, files in scans.items()]


def _with_channels(
    files: dict[str, Path], masks: Collection[str], channels: int | None, findings: Findings
) -> dict[str, tuple[Path, ...]]:
    """Gather nnU-Net's <case>_0000, <case>_0001 files, unless those numbers count cases and not channels."""
    groups: dict[str, dict[int, Path]] = defaultdict(dict)
    plain = {}
    for name, path in files.items():
        if numbered := re.fullmatch(r"(.+)_(\d{4})", name):
            groups[numbered[1]][int(numbered[2])] = path
        else:
            plain[name] = (path,)
    numbers = {number for group in groups.values() for number in group}
    if channels is None:
        fits = (len(groups) > 1 or bool(set(masks) & set(groups))) and 0 in numbers
    else:
        fits = max(numbers, default=0) < channels
    masks_numbered = any(re.search(r"_\d{4}(?!\d)", name) and name not in groups for name in masks)
    if not fits or masks_numbered or set(plain) & set(groups):
        return {name: (path,) for name, path in files.items()}
    expected = range(channels or max(numbers) + 1)
    for name, group in groups.items():
        missing = [f"{name}_{number:04d}" for number in expected if number not in group]
        if missing:
            folder = next(iter(group.values())).parent
            findings.problems.append(f"{folder}: case {name} lacks the channel {listing(missing)}. Add that file.")
    gathered = {name: tuple(group[number] for number in sorted(group)) for name, group in groups.items()}
    return dict(sorted((plain | gathered).items()))


def pair_masks(scans: Collection[str], masks: Collection[str], findings: Findings) -> dict[str, str]:
    """Each scan's mask, by name, ignoring letter case and one prefix or suffix that the masks share."""
    names = {match_key(name): name for name in scans}
    keyed = {match_key(name): name for name in masks}
    # An outline of ours has its scan's very name, whatever the user's own are called.
    exact = {names[key]: keyed.pop(key) for key in list(keyed) if key in names}

    def matched(affixes: tuple[str, str]) -> dict[str, str]:
        before, after = affixes
        return {name: keyed[before + key + after] for key, name in names.items() if before + key + after in keyed}

    candidates = {("", "")}
    for mask in list(keyed)[:3]:
        candidates |= {("", mask[len(key) :]) for key in names if mask.startswith(key)}
        candidates |= {(mask[: -len(key)], "") for key in names if mask.endswith(key)}
    # An affix that meets the name with a number could turn case1 into case10, or one time point into another.
    shared = [
        (before, after)
        for before, after in sorted(candidates, key=lambda pair: (len("".join(pair)), pair))
        if not (re.search(r"\d[\W_]*$", before) or re.match(r"[\W_]*\d", after))
        and all(key.startswith(before) and key.endswith(after) for key in keyed)
    ]
    before, after = best = max(shared, key=lambda affixes: len(matched(affixes)))
    paired = matched(best) | exact
    if any(mask != scan for scan, mask in paired.items()):
        findings.note([f"Masks were paired with scans as {before}<scan>{after}, ignoring letter case."])
    return paired
