"""mcnet compare: methods x label counts x seeds under one protocol."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

from mcnet.cohort import Case, Cohort, Findings
from mcnet.cohort.layouts import chosen, find_cases
from mcnet.errors import Refusal, listing, note, unknown
from mcnet.files import AnyPath, write_csv, write_text
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS, RECONSTRUCTIONS, Method, default_method
from mcnet.report import tables
from mcnet.report.records import Cell, Record, read_record, read_records, write_record
from mcnet.report.studies import STUDIES, Row
from mcnet.training.ranks import Ranks
from mcnet.training.settings import resolve
from mcnet.workflows.cells import cell_of, masks_digest, protocol_of, record_of
from mcnet.workflows.check import sound_cohort
from mcnet.workflows.fitting import Job, discard_resume_state, expected_seconds, fit_model
from mcnet.workflows.folders import locked, require_empty, take
from mcnet.workflows.illustrate import draw_figures
from mcnet.workflows.progress import duration, say
from mcnet.workflows.validation import patients

_RUN_FIRST = ("mcnet-st", "mcnet", "supervised", "ua-mt")


@dataclass(frozen=True)
class Comparison:
    tables: list[tables.Table]
    not_run: list[str]
    failures: dict[str, str]


def compare(
    data: AnyPath,
    output: AnyPath,
    *,
    methods: Sequence[str | Method] = (),
    labelled: Sequence[int] = (),
    seeds: Sequence[int] = (0,),
    study: int | None = None,
    recipe: str | None = None,
    cases: AnyPath | Sequence[str] | None = None,
    time_limit: float | None = None,
    merge: Sequence[AnyPath] = (),
    device: str | None = None,
    **flags: Any,
) -> Comparison:
    """Run the cells that `output` has no record of, and write the tables.

    `time_limit` is in minutes. `flags` are fields of the recipe and of `ReadOptions`, and apply to every cell.
    """
    began, folder, ranks = time.monotonic(), Path(output), Ranks.join(device)
    if study is not None and study not in STUDIES:
        raise unknown("study", str(study), map(str, STUDIES))
    recipe = recipe or (STUDIES[study].recipe if study else "auto")
    reading, source = take(ReadOptions, flags), Path(data)
    with ranks.together():
        if not (folder / "records").is_dir():
            require_empty(folder)
    found = find_cases(source, Findings())[0]
    available = sum(1 for case in found if case.mask and not case.held_out)
    rows = _study_rows(study, methods, labelled, available) if study else []
    grid = _grid(rows, methods or ["supervised", default_method(recipe)], labelled or [available])
    cohort_with = cache(lambda count: sound_cohort(source, reading, count, shown=ranks.first))
    richest = cohort_with(max(count for _, count in grid))
    scored, name = _scored_cases(source, found, richest, cases), source.resolve().name
    protocol = protocol_of(richest, scored, recipe, flags, ranks.device)
    planned = [cell_of(protocol, method, count, seed) for seed in seeds or [0] for method, count in grid]
    jobs = {}
    for cell, (method, _) in zip(planned, cycle(grid)):
        own, how = resolve(method, recipe, flags)
        jobs[cell.name] = cell, Job(own, how, recipe, cell.seed, Ranks(ranks.device)).sized()
    with locked(folder, ranks.first):
        with ranks.together():
            if ranks.first:
                _merge(folder / "records", merge)
        todo = [jobs[left] for left in ranks.gather(_unfinished(jobs, folder, cohort_with))[0]]
        deadline = None if time_limit is None else began + 60 * time_limit
        shares = ranks.gather(_run(ranks.share(todo), folder, cohort_with, scored, name, deadline))
        records = read_records(folder / "records")
        made = _tables(planned, records, name, study, rows)
        if ranks.first:
            _write_tables(folder, made)
            ours = planned + [record.cell for record in records if record.cell.protocol == protocol]
            draw_figures(folder, ours, richest, scored[0], str(ranks.device))
    done = {record.cell.name for record in records}
    failures = {failed: cause for share in shares for failed, cause in share.items()}
    return Comparison(made, [left for left in jobs if left not in done], failures)


def _grid(rows: list[Row], methods: Sequence[str | Method], counts: Sequence[int]) -> list[tuple[Method, int]]:
    """Each method with its number of labels: a study's rows, or else every pair."""
    if rows:
        return [(resolve(row.method, "paper", row.variant)[0], count) for row in rows for count in row.published]
    named = list(METHODS) if "all" in methods else methods
    return [(resolve(method, "paper", {})[0], count) for method in named for count in counts]


def _unfinished(jobs: dict[str, tuple[Cell, Job]], folder: Path, cohort_with: Callable[[int], Cohort]) -> list[str]:
    """The cells without a record, seed by seed and the most wanted methods first, in case time runs out."""
    left: list[tuple[int, int, int, str]] = []
    for name, (cell, job) in jobs.items():
        path, cohort = folder / "records" / f"{name}.json", cohort_with(cell.labelled)
        if job.uses_unlabelled and not cohort.unlabelled:
            raise Refusal(f"With {cell.labelled} labels, {cell.method} has no unlabelled scans. Lower --labelled.")
        if not path.exists():
            left.append((cell.seed, (*_RUN_FIRST, cell.method).index(cell.method), len(left), name))
        elif read_record(path).masks != masks_digest(cohort):
            raise Refusal(f"{path}: was made with other masks than the data now has. Choose a new folder.")
    return [name for *_, name in sorted(left)]


def _study_rows(study: int, methods: Sequence[str | Method], labelled: Sequence[int], available: int) -> list[Row]:
    """The study's rows, narrowed by --methods and --labelled. Its fully supervised row takes all masks there are."""
    rows = []
    most = max(count for row in STUDIES[study].rows for count in row.published)
    for row in STUDIES[study].rows:
        counts = [
            min(count, available) if count == most and row.method == "supervised" else count for count in row.published
        ]
        kept = [count for count in counts if count in labelled or not labelled]
        if kept and (row.method in methods or not methods):
            rows.append(replace(row, published=dict.fromkeys(kept)))
    if not rows:
        raise Refusal(f"Study {study} has no cell for these --methods and --labelled. Leave them out.")
    return rows


def _scored_cases(data: Path, found: list[Case], cohort: Cohort, cases: AnyPath | Sequence[str] | None) -> list[Case]:
    if cases is None:
        if not cohort.scorable:
            raise Refusal(f"{data}: has no held-out scans with masks. Add a test.list, or name some with --cases.")
        return cohort.scorable
    scored = chosen([case for case in found if case.mask], cases)
    group = patients(cohort)
    taught = {group[case.name] for case in cohort.labelled}
    if seen := [case.name for case in scored if group.get(case.name) in taught]:
        raise Refusal(f"--cases: the masks of {listing(seen)}, or of their patients, are trained on. Score others.")
    return scored


def _merge(folder: Path, sources: Sequence[AnyPath]) -> None:
    folder.mkdir(exist_ok=True)
    for source in map(Path, sources):
        place = source / "records" if (source / "records").is_dir() else source
        records = [read_record(place)] if place.is_file() else read_records(place)
        if not records:
            raise Refusal(f"{source}: holds no result records. Give a folder that compare wrote.")
        for record in records:
            target = folder / f"{record.cell.name}.json"
            if not target.exists():
                write_record(folder, record)
            elif read_record(target).scores != record.scores:
                note(f"{source}: has another result for {record.cell.name}; the one already here is kept.")


def _run(
    todo: Sequence[tuple[Cell, Job]],
    folder: Path,
    cohort_with: Callable[[int], Cohort],
    scored: list[Case],
    data_name: str,
    deadline: float | None,
) -> dict[str, str]:
    if not todo or (deadline is not None and time.monotonic() > deadline):
        return {}
    timed: dict[str, float] = {}
    for cell, job in todo:
        if repr(job.method) not in timed:
            timed[repr(job.method)] = expected_seconds(job, cohort_with(cell.labelled))
    total = sum(timed[repr(job.method)] for _, job in todo)
    say(f"{len(todo)} run(s) to do: about {duration(total)} of training, plus scoring.")
    failures = {}
    for number, (cell, job) in enumerate(todo, 1):
        if deadline is not None and time.monotonic() + timed[repr(job.method)] > deadline:
            continue
        run, cohort = folder / "runs" / cell.name, cohort_with(cell.labelled)
        title = f"{number} of {len(todo)}: {cell.method}, {cell.labelled} labels, seed {cell.seed}"
        try:
            model = fit_model(cohort, job, run, title)
            write_record(folder / "records", record_of(cell, job, model, cohort, scored, data_name))
            discard_resume_state(run)
        except Refusal as refusal:
            failures[cell.name] = str(refusal)
    return failures


def _tables(
    planned: list[Cell], records: list[Record], data_name: str, study: int | None, rows: list[Row]
) -> list[tables.Table]:
    """The study's table, if one was asked for; then one table for each protocol in the folder, never mixed."""
    made = []
    if study:
        protocol, paper = planned[0].protocol, STUDIES[study]
        title = f"{paper.title} ({tables.title_of(protocol, data_name)})"
        made.append(tables.make_table(title, protocol, rows, records, RECONSTRUCTIONS, paper.with_cost))
    cells = ([] if study else planned) + [record.cell for record in records]
    names = {repr(record.cell.protocol): record.data_name for record in records}
    for key, protocol in {repr(cell.protocol): cell.protocol for cell in cells}.items():
        own = tables.rows_of([cell for cell in cells if cell.protocol == protocol])
        title = f"{tables.title_of(protocol, names.get(key, data_name))}, split {protocol.data}"
        made.append(tables.make_table(title, protocol, own, records, RECONSTRUCTIONS))
    return made


def _write_tables(folder: Path, made: list[tables.Table]) -> None:
    write_text(folder / "results.md", "\n".join(map(tables.markdown, made)))
    write_text(folder / "results.tex", "\n".join(map(tables.latex, made)))
    rows = [[table.title, table.unit, *line.values()] for table in made for line in table.lines]
    write_csv(folder / "results.csv", ("table", "unit", *tables.COLUMNS), rows)
