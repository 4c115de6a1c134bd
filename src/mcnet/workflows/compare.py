"""mcnet compare: methods x label counts x seeds under one protocol."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Literal, Unpack

from mcnet.cohort import Case, Cohort, Findings, ScanCache
from mcnet.cohort.layouts import chosen, find_cases
from mcnet.cohort.patients import patient_groups
from mcnet.config.presets import default_method
from mcnet.config.resolving import mirroring_notes
from mcnet.config.settings import Count, NonNegative, ReadingSettings, Seed, Settings, TrainKeywords
from mcnet.errors import Refusal, listing, note, recording_failure, unknown
from mcnet.experiments import comparison
from mcnet.experiments.cells import cell_of, protocol_of
from mcnet.experiments.comparison import RECORDS, Comparison, Job
from mcnet.experiments.folds import has_control
from mcnet.experiments.illustrate import draw_figures
from mcnet.experiments.records import read_records
from mcnet.experiments.studies import STUDIES, Row, Study
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS, Method
from mcnet.methods.choosing import find_method, with_settings
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import AnyPath
from mcnet.storage.folders import claimed, require_usable
from mcnet.training.request import Request
from mcnet.validation import checked, subset
from mcnet.workflows import CaseList
from mcnet.workflows.check import valid_cohort


@checked(with_method_settings=True)
def compare(
    data: AnyPath,
    output: AnyPath,
    *,
    methods: Sequence[str | Method] = (),
    labelled: Sequence[Count] = (),
    seeds: Sequence[Seed] = (0,),
    subsets: Sequence[Seed] = (),
    control: bool | None = None,
    slices: Count | None = None,
    slice_axes: Sequence[Literal[0, 1, 2]] = (2,),
    study: Literal[1, 2, 3, 4] | None = None,
    recipe: str | None = None,
    cases: CaseList | None = None,
    time_limit: NonNegative | None = None,
    merge: Sequence[AnyPath] = (),
    device: str | None = None,
    **settings: Unpack[TrainKeywords],
) -> Comparison:
    """Train and score methods x label counts x seeds with one split and budget, and write the tables.

    Args:
        data: A data set with held-out scans.
        output: Finished cells in this folder are skipped, and an unfinished one is resumed.
        methods: Names, "module:Class", instances, or "all". Default: supervised and the default method.
        labelled: Label counts. Default: all masks.
        seeds: Each gives one run of every method and label count.
        subsets: Each gives one run too: with N labels, subset k has the masks kN to (k + 1)N - 1. Default: 0.
        control: Whether each method that learns from unlabelled scans also runs without them, as a further row.
            Default: where `subsets` are given.
        slices: Thin each training mask to this many slices, spread over its target.
        slice_axes: The array axes that those slices lie across, taken in turn from slice to slice and mask to mask.
        study: A table of the paper: 1 comparison, 2 ablation, 3 each decoder, 4 Pancreas-CT.
        recipe: Default: the study's, else auto.
        cases: Score these cases, whose masks must be hidden, and not the test split.
        time_limit: In minutes. No run starts that would end later; 0 only writes the tables.
        merge: Folders or records from other machines.
        device: cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu.
        **settings: The training and reading settings. They apply to every cell.
    """
    began, source, folder, ranks = time.monotonic(), Path(data), Path(output), Ranks.join(device)
    paper = STUDIES[study] if study else None
    recipe = recipe or (paper.recipe if paper else "auto")
    reading = ReadOptions(**subset(ReadingSettings, settings))
    keywords = {name: value for name, value in settings.items() if name not in vars(reading)}
    ranks.on_first(lambda: require_usable(folder, "compare", resume=True))
    keywords = _with_kept_settings(folder, recipe, keywords, ranks)

    found = find_cases(source, Findings())[0]
    available = sum(1 for case in found if case.mask and not case.held_out)
    rows = _study_rows(paper, methods, labelled, available) if paper else []
    grid = _grid(rows, methods or ["supervised", default_method(recipe)], labelled or [available])
    cache, machine = ScanCache(), ranks.machine()
    thinning = (slices, slice_axes or (2,)) if slices else None
    counts = sorted({count for _, count in grid}, reverse=True)
    cohorts = {
        (count, number): valid_cohort(source, reading, count, (), cache, ranks.first, number, thinning)
        for count in counts
        for number in sorted(set(subsets or [0]))
    }
    richest = next(iter(cohorts.values()))
    scored, data_name = _scored_cases(source, found, list(cohorts.values()), cases), source.resolve().name
    thinned = {"slices": slices, "slice_axes": list(slice_axes)} if slices else {}
    as_named = replace(machine, description=ranks.on_first(lambda: comparison.kept_device(folder, machine.description)))
    protocol = protocol_of(richest, scored, recipe, subset(Settings, keywords) | thinned, as_named)
    jobs: dict[str, Job] = {}
    for seed, number, (method, count) in product(seeds or [0], subsets or [0], grid):
        cohort = cohorts[count, number]
        request = Request.of(method, recipe, seed, keywords, machine).sized_for(cohort)
        if request.suited_to(cohort) is not request:
            raise Refusal(f"With {count} labels, {method.name} has no unlabelled scans. Lower --labelled.")
        cell = cell_of(protocol, with_settings(method, subset(type(method), keywords)), count, number, seed)
        jobs[cell.name] = Job(cell, request, cohort)
        if (bool(subsets) if control is None else control) and has_control(request):
            without = replace(cell, control=True)
            jobs[without.name] = Job(without, request.control(), cohort)
    planned = list(jobs.values())
    first = planned[0].request
    for text in mirroring_notes(first.settings, first.resolved(richest), richest) if ranks.first else ():
        note(text)

    with claimed(folder, "compare", resume=True, rank=ranks.rank):
        ranks.on_first(lambda: comparison.begin(folder, list(map(Path, merge))))
        left = [planned[number] for number in ranks.on_first(lambda: comparison.unfinished(folder, planned, scored))]
        deadline = None if time_limit is None else began + 60 * time_limit
        share = comparison.run_jobs(folder, ranks.share(left), scored, data_name, Ranks(ranks.device), deadline)
        failures = {name: cause for part in ranks.gather(share) for name, cause in part.items()}
        records = read_records(folder / RECORDS)
        cells = [job.cell for job in planned]
        tables = comparison.make_tables(cells, records, data_name, paper, rows)
        if ranks.first:
            comparison.write_tables(folder, tables, failures)
            with recording_failure(failures, "figures"):
                draw_figures(folder, cells, records, richest, scored[0], str(ranks.device))
    done = [record.cell for record in records]
    return Comparison(tables, [cell.name for cell in cells if cell not in done], failures)


def _with_kept_settings(folder: Path, recipe: str, keywords: dict[str, Any], ranks: Ranks) -> dict[str, Any]:
    kept = ranks.on_first(lambda: comparison.kept_settings(folder, recipe, keywords))
    if kept and ranks.first:
        shown = listing(f"{name} {value}" for name, value in kept.items())
        note(f"{folder} keeps the defaults that it began with ({shown}). A new folder takes today's.")
    return kept | keywords


def _grid(rows: list[Row], methods: Sequence[str | Method], counts: Sequence[int]) -> list[tuple[Method, int]]:
    """Each method with its number of labels: a study's rows, or else every pair."""
    grid = []
    for row in rows:
        grid += [(with_settings(find_method(row.method), row.variant), count) for count in row.published]
    if rows:
        return grid
    for wanted in methods:
        for method in METHODS if wanted == "all" else [wanted]:
            grid += [(find_method(method), count) for count in counts]
    return grid


def _study_rows(study: Study, methods: Sequence[str | Method], labelled: Sequence[int], available: int) -> list[Row]:
    """The study's rows, narrowed by --methods and --labelled. Its fully supervised row takes all masks there are."""
    known = list(dict.fromkeys(row.method for row in study.rows))
    for method in methods:
        if method not in (*known, "all"):
            raise unknown("method of this study", str(method), known)
    most = max(count for row in study.rows for count in row.published)
    rows = []
    for row in study.rows:
        counts = list(row.published)
        if row.method == "supervised" and most in counts:
            counts[counts.index(most)] = min(most, available)
        kept = [count for count in counts if count in labelled or not labelled]
        if kept and (not methods or "all" in methods or row.method in methods):
            rows.append(replace(row, published=dict.fromkeys(kept)))
    if unmatched := set(labelled) - {count for row in rows for count in row.published}:
        raise Refusal(f"This study has no such cell with {listing(sorted(unmatched))} labels. Leave out --labelled.")
    return rows


def _scored_cases(data: Path, found: list[Case], cohorts: list[Cohort], cases: CaseList | None) -> list[Case]:
    cohort = cohorts[0]
    if cases is None:
        if not cohort.scorable:
            raise Refusal(f"{data}: has no held-out scans with masks. Add a test.list, or name some with --cases.")
        return cohort.scorable
    scored = chosen([case for case in found if case.mask], cases)
    group = patient_groups(cohort)
    taught = {group[case.name] for one in cohorts for case in one.labelled}
    if seen := [case.name for case in scored if group[case.name] in taught]:
        raise Refusal(f"--cases: the masks of {listing(seen)}, or of their patients, are trained on. Score others.")
    return scored
