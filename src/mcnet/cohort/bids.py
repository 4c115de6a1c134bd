"""A BIDS data set: each subject's anatomical scans, and their masks under derivatives/."""

import re
from collections import defaultdict
from pathlib import Path

from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.pairing import volume_files_under
from mcnet.errors import listing
from mcnet.imaging.masks import plain_name
from mcnet.imaging.reading import stem
from mcnet.storage.files import visible

_MASK_SUFFIXES = ("mask", "dseg", "seg", "roi", "manual", "label", "labels")
_NOT_THE_TARGET = re.compile(r"_(desc|label)-(brain|head|deface)_|_space-(?!orig_|T1w_|T2w_|FLAIR_)", re.IGNORECASE)
"""What pipelines leave there: masks of the whole brain, and anything in a template's space."""


def is_bids(root: Path) -> bool:
    """Whether a folder is laid out that way."""
    return (root / "dataset_description.json").is_file() and any(root.glob("sub-*/"))


def bids_cases(root: Path, channels: tuple[str, ...], findings: Findings) -> tuple[list[Case], tuple[str, ...]]:
    """The cases, and the channels: those declared, or else the suffixes that every case has, such as T1w."""
    files = [
        path for subject in visible(root) if subject.name.startswith("sub-") for path in volume_files_under(subject)
    ]
    outlines = [path for path in files + volume_files_under(root / "derivatives") if _is_mask(path)]
    files = [path for path in files if not _is_mask(path)]
    scans: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in [path for path in files if path.parent.name == "anat"] or files:
        scans[_case_name(path)][plain_name(_suffix(path))].append(path)
    masks = defaultdict(list)
    for path in (path for path in outlines if not _NOT_THE_TARGET.search(path.name)):
        masks[_case_name(path)].append(path)
    if scans and (not channels or not all(plain_name(name) in next(iter(scans.values())) for name in channels)):
        channels = _shared_suffixes(list(scans.values()), outlines)

    cases = []
    for name, by_suffix in scans.items():
        found = [by_suffix[plain_name(channel)] for channel in channels]
        if not found or any(len(paths) != 1 for paths in found) or len(masks[name]) > 1:
            held = listing(path.name for paths in (*by_suffix.values(), masks[name]) for path in paths)
            findings.problems.append(
                f"{root}: {name} needs one scan for each of the channels {listing(channels) or 'that all share'} and "
                f"at most one mask, and has {held}. Name the channels in dataset.json, or list the files in a table."
            )
            continue
        cases.append(Case(name, tuple(paths[0] for paths in found), masks[name][0] if masks[name] else None))
    used = {path for case in cases for path in (*case.images, case.mask)}
    if unused := [path.name for path in files + outlines if path not in used]:
        findings.note([f"{root}: {listing(unused, 3)} are not used. To choose other files, list them in a CSV table."])
    return cases, channels


def _suffix(path: Path) -> str:
    return stem(path).rpartition("_")[2]


def _is_mask(path: Path) -> bool:
    return path.name.startswith("sub-") and re.split(r"[-_]", stem(path))[-1].lower() in _MASK_SUFFIXES


def _case_name(path: Path) -> str:
    return "_".join(part for part in stem(path).split("_") if part.startswith(("sub-", "ses-", "run-")))


def _shared_suffixes(cases: list[dict[str, list[Path]]], masks: list[Path]) -> tuple[str, ...]:
    """The one that the masks are named after comes first, since they lie on its grid."""
    shared = [_suffix(paths[0]) for key, paths in cases[0].items() if all(key in case for case in cases)]
    return tuple(sorted(shared, key=lambda suffix: not any(suffix in path.name for path in masks)))
