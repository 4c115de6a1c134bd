"""Deciding a cohort's classes from its masks, where dataset.json does not declare them."""

from collections.abc import Collection, Mapping
from pathlib import Path

from mcnet.cohort.cases import Findings
from mcnet.cohort.classes import Classes, default_name
from mcnet.cohort.facts import MaskFacts
from mcnet.errors import listing, unknown
from mcnet.imaging import ReadOptions
from mcnet.imaging.masks import plain_name

_STRAY_VOXELS = 10


def infer_classes(masks: Mapping[Path, MaskFacts], findings: Findings) -> Classes:
    """The classes that the masks use, with their names where the masks give any."""
    values_by_name: dict[str, set[int]] = {}
    spelling: dict[str, str] = {}
    unnamed: dict[Path, set[int]] = {}
    for path, facts in masks.items():
        for value, structure in facts.structures.items():
            if structure.name is None:
                unnamed.setdefault(path, set()).add(value)
            else:
                name = spelling.setdefault(plain_name(structure.name), structure.name)
                values_by_name.setdefault(name, set()).add(value)
    names = {min(values): name for name, values in values_by_name.items() if len(values) == 1}
    if len(names) < len(values_by_name):
        names = dict(enumerate(values_by_name, 1))
        if unnamed:
            findings.problems.append(
                f"{next(iter(unnamed))}: has bare values, while other masks give {listing(names.values())} differing "
                "values. Declare each class's value in dataset.json."
            )
    values = {value for found in unnamed.values() for value in found}
    values -= _strays(masks, unnamed)
    _check_conventions(
        {path: set(facts.structures) & (values | set(names)) for path, facts in masks.items() if unnamed}, findings
    )
    return Classes.of({value: default_name(value) for value in values} | names)


def _strays(masks: Mapping[Path, MaskFacts], unnamed: dict[Path, set[int]]) -> set[int]:
    """Values on a handful of voxels of a single mask are slips, to be refused like any value that is no class."""
    sizes: dict[int, list[int]] = {}
    for path, values in unnamed.items():
        for value in values:
            sizes.setdefault(value, []).append(masks[path].structures[value].voxels)
    strays = {value for value, found in sizes.items() if len(found) == 1 and found[0] < _STRAY_VOXELS}
    return strays if len(unnamed) > 1 and len(strays) < len(sizes) else set()


def _check_conventions(used: dict[Path, set[int]], findings: Findings) -> None:
    """Masks that fall into groups with no value in common most likely write one class in two ways."""
    used = {path: values for path, values in used.items() if values}
    if not used:
        return
    first, linked = next(iter(used.items()))
    while (grown := linked.union(*(values for values in used.values() if values & linked))) != linked:
        linked = grown
    apart = {path: values for path, values in used.items() if not values & linked}
    if apart:
        other = set().union(*apart.values())
        findings.problems.append(
            f"{listing(apart, 3)}: use the value(s) {listing(sorted(other))}, while {first} and others use "
            f"{listing(sorted(linked))}. If they mean the same, give --label-map {max(other | linked)}="
            f"{min(other | linked)}; if they are different classes, declare them in dataset.json."
        )


def check_structure_names(stated: Collection[str], options: ReadOptions, findings: Findings) -> None:
    """Each name in --structures and --priority must be among those that the masks state."""
    known = {name.casefold() for name in stated}
    for flag, names in (("--structures", options.structures), ("--priority", options.priority)):
        for name in names:
            if not stated:
                findings.problems.append(f"{flag} names {name!r}, but no mask names its structures. Leave it out.")
            elif name.casefold() not in known:
                findings.problems.append(str(unknown(f"structure in {flag}", name, sorted(stated))))
