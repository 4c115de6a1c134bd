"""mcnet suggest: which scans to outline. Without a model, nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from mcnet.cohort import Case, Findings
from mcnet.cohort.layouts import find_cases
from mcnet.cohort.selection import representatives, traits_of
from mcnet.cohort.survey import with_kept_masks
from mcnet.config.settings import Count, ReadingSettings
from mcnet.errors import Refusal, note
from mcnet.imaging import ReadOptions, Volume, read_mask
from mcnet.outputs.suggestion import SUGGESTED, next_to_outline, outlined_descriptor
from mcnet.runtime.progress import tracked
from mcnet.storage.files import AnyPath
from mcnet.validation import checked

Scans = Iterator[tuple[Case, Volume, Volume | None]]
"""Each case with its scan, and its mask if it has one."""


@checked()
def suggest(
    data: AnyPath,
    count: Count = SUGGESTED,
    *,
    model: AnyPath | None = None,
    labelled: Count | None = None,
    device: str | None = None,
    **settings: Unpack[ReadingSettings],
) -> list[str]:
    """Name the scans to outline, the most useful first. Held-out scans are never named.

    Args:
        data: The cohort's folder, or a CSV table of it. It needs no mask.
        count: How many scans to name.
        model: A folder that `train` wrote, to name scans like those that its model is unsure of.
        labelled: Take the first N masks as drawn, and the other scans as not yet outlined.
        device: For the model: cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu.
        **settings: The reading settings.

    Returns:
        Case names.
    """
    findings, reading = Findings(), ReadOptions(**settings)
    cases, declared = find_cases(Path(data), findings)
    findings.refuse_problems()
    reading = declared.completing(reading)
    cases = [case for case in with_kept_masks(cases, labelled) if not case.held_out]
    if not cases:
        raise Refusal(f"{data}: has only held-out scans. Give the cohort that you will train on.")
    if all(case.mask for case in cases) and reading.empty_masks != "unlabelled":
        note("Every scan has a mask, so all are ranked as if none had. --labelled N counts the first N as drawn.")
        cases = [replace(case, mask=None) for case in cases]
    channels = len(declared.channels) or max(len(case.images) for case in cases)
    scans = _read(cases, channels, reading, findings)
    names = _by_looks(scans, count) if model is None else _by_model(scans, count, Path(model), device)
    for text in findings.notes:
        note(text)
    return names


def _read(cases: list[Case], channels: int, reading: ReadOptions, findings: Findings) -> Scans:
    """Those that cannot be read are refused at the end."""
    for case in tracked(cases, "Reading scans"):
        try:
            scan = case.read(channels, reading)
            mask = read_mask(case.mask, scan.grid, reading) if case.mask else None
        except Refusal as refusal:
            findings.problems.append(str(refusal))
            continue
        findings.note(scan.notes, case.name)
        is_placeholder = mask is not None and reading.empty_masks == "unlabelled" and not mask.values.any()
        is_drawn = mask is not None and not is_placeholder and (reading.trust_masks or not mask.is_unedited)
        yield case, scan, Volume(mask.values, scan.grid) if mask and is_drawn else None
    findings.refuse_problems()


def _by_looks(scans: Scans, count: int) -> list[str]:
    candidates, outlined = {}, []
    for case, scan, mask in scans:
        if mask is None:
            candidates[case.name] = traits_of(scan)
        else:
            outlined.append(traits_of(scan))
    names = list(candidates)
    return [names[number] for number in representatives(list(candidates.values()), outlined, count)]


def _by_model(scans: Scans, count: int, run: Path, device: str | None) -> list[str]:
    from mcnet.inference import PredictOptions, load
    from mcnet.outputs.cases import case_result, stored_result

    model, results, outlined = load(run, device), [], []
    for case, scan, mask in scans:
        if mask is not None:
            outlined.append(outlined_descriptor(scan, mask))
            continue
        # The run's folder already has the answer for each scan that the run segmented.
        result = stored_result(run, case, scan)
        results.append(result or case_result(case, scan, model.segment(scan, PredictOptions())))
    return next_to_outline(results, outlined, count)
