"""The folder of a comparison: which cells are left, running them, and the tables."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mcnet.cohort import Case, Cohort
from mcnet.errors import Refusal, note, recording_failure
from mcnet.experiments import tables
from mcnet.experiments.cells import context_digest, masks_digest, record_of
from mcnet.experiments.records import Cell, Record, read_record, read_records, write_record
from mcnet.experiments.studies import Row, Study
from mcnet.methods import RECONSTRUCTIONS
from mcnet.runtime.progress import duration, say
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import remove_own, write_csv, write_text
from mcnet.storage.formats import FORMAT, read_stored, write_stored
from mcnet.storage.ledger import RESUME
from mcnet.storage.upgrades import comparison_began_in, device_of_format, earlier_cell_names, settings_of_format
from mcnet.training.fitting import expected_seconds, fit_request
from mcnet.training.request import Request

RECORDS, RUNS = "records", "runs"
_COMPARISON = "comparison.json"
_RUN_FIRST = ("mcnet-st", "mcnet", "supervised", "ua-mt")


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns."""

    tables: list[tables.Table]
    """The study's, if one was asked for; then one for each protocol in the folder."""
    not_run: list[str]
    """The cells that are left."""
    failures: dict[str, str]
    """Each cell or output that failed, with its cause."""


class Job(NamedTuple):
    """A cell, with what it takes to run it."""

    cell: Cell
    request: Request
    cohort: Cohort


def _began_in(folder: Path) -> int:
    if (folder / _COMPARISON).exists():
        return read_stored("comparison", folder / _COMPARISON)["began_in_format"]
    return comparison_began_in(folder) or FORMAT


def kept_settings(folder: Path, recipe: str, asked: dict[str, Any]) -> dict[str, Any]:
    """The defaults that a folder's cells began with, where today's are others."""
    return settings_of_format(_began_in(folder), recipe, asked)


def kept_device(folder: Path, description: str) -> str:
    """This device, as a folder's cells name it."""
    return device_of_format(_began_in(folder), description)


def begin(folder: Path, merge: Sequence[Path]) -> None:
    """Set up a claimed folder, and copy into it the records of other folders or files."""
    if not (folder / _COMPARISON).exists():
        write_stored(folder / _COMPARISON, {"began_in_format": _began_in(folder)})
    here = read_records(folder / RECORDS)
    for source in merge:
        place = source / RECORDS if (source / RECORDS).is_dir() else source
        records = [read_record(place)] if place.is_file() else read_records(place)
        if not records:
            raise Refusal(f"{source}: holds no result records. Give a folder that compare wrote.")
        for record in records:
            _require_same_masks(source, record, here)
            same = _record_for(record.cell, here)
            if same is None:
                write_record(folder / RECORDS, record)
                here.append(record)
            elif same.scores != record.scores:
                note(f"{source}: has another result for {record.name}; the one already here is kept.")


def _require_same_masks(source: Path, record: Record, others: Sequence[Record]) -> None:
    for other in others:
        if other.cell.masks == record.cell.masks and other.masks != record.masks:
            raise Refusal(f"{source}: {record.name} was made with other masks than {other.name}. Keep them apart.")


def _record_for(cell: Cell, records: Sequence[Record]) -> Record | None:
    return next((record for record in records if record.cell == cell), None)


def unfinished(folder: Path, jobs: Sequence[Job], scored: Sequence[Case]) -> list[int]:
    """The numbers of the jobs without a record: seed by seed, the most wanted methods first, in case time runs out."""
    records = read_records(folder / RECORDS)
    for cohort, cell in {job.cohort: job.cell for job in jobs}.items():
        masks, context = masks_digest(cohort), context_digest(cohort, scored)
        for record in records:
            if record.cell.masks != cell.masks:
                continue
            if record.masks != masks or record.context not in (None, context):
                raise Refusal(
                    f"{folder / RECORDS / record.name}.json: was made with other masks, orientations or names than the "
                    "data now has. Choose a new folder."
                )
    left = [number for number, job in enumerate(jobs) if _record_for(job.cell, records) is None]

    def priority(number: int) -> tuple[int, int, int]:
        cell = jobs[number].cell
        return cell.seed, cell.subset, (*_RUN_FIRST, cell.method).index(cell.method)

    return sorted(left, key=priority)


def run_jobs(
    folder: Path, jobs: Sequence[Job], scored: list[Case], data_name: str, alone: Ranks, deadline: float | None
) -> dict[str, str]:
    """Train, score and record each job that can end in time, and return the failures.

    Args:
        folder: The comparison's, which must be claimed.
        jobs: This process's share.
        scored: The cases to score.
        data_name: For the records.
        alone: This process, without the other ranks.
        deadline: On the clock of `time.monotonic`.
    """
    if not jobs or (deadline is not None and time.monotonic() > deadline):
        return {}
    seconds: dict[str, float] = {}
    for _, request, cohort in jobs:
        if repr(request.method) not in seconds:
            seconds[repr(request.method)] = expected_seconds(cohort, request.method, request.resolved(cohort), alone)
    total = sum(seconds[repr(job.request.method)] for job in jobs)
    say(f"{len(jobs)} run(s) to do: about {duration(total)} of training, plus scoring.")
    failures: dict[str, str] = {}
    for number, (cell, request, cohort) in enumerate(jobs, 1):
        if deadline is not None and time.monotonic() + seconds[repr(request.method)] > deadline:
            continue
        name = next((name for name in earlier_cell_names(asdict(cell)) if (folder / RUNS / name).exists()), cell.name)
        subset = f"subset {cell.subset}, " if cell.subset else ""
        title = f"{number} of {len(jobs)}: {tables.label_of(cell)}, {cell.labelled} labels, {subset}seed {cell.seed}"
        with recording_failure(failures, name):
            model = fit_request(folder / RUNS / name, cohort, request, alone, title)
            write_record(folder / RECORDS, record_of(name, cell, model, cohort, scored, data_name))
            remove_own(folder / RUNS / name / RESUME)
    return failures


def make_tables(
    planned: list[Cell], records: list[Record], data_name: str, study: Study | None, rows: list[Row]
) -> list[tables.Table]:
    """The table of the study's `rows`, if one was asked for; then one table for each protocol, never mixed."""
    made = []
    cells = [record.cell for record in records]
    if study:
        protocol = planned[0].protocol
        title = f"{study.title} ({tables.title_of(protocol, data_name)})"
        made.append(tables.make_table(title, protocol, rows, records, RECONSTRUCTIONS, study.with_cost))
    else:
        cells = planned + cells
    protocols = []
    for cell in cells:
        if cell.protocol not in protocols:
            protocols.append(cell.protocol)
    for protocol in protocols:
        name = next((record.data_name for record in records if record.cell.protocol == protocol), data_name)
        title = f"{tables.title_of(protocol, name)}, split {protocol.data}"
        rows = tables.rows_of([cell for cell in cells if cell.protocol == protocol])
        made.append(tables.make_table(title, protocol, rows, records, RECONSTRUCTIONS))
    return made


def write_tables(folder: Path, made: list[tables.Table], failures: dict[str, str]) -> None:
    """As Markdown, LaTeX and CSV. A file that cannot be written is added to `failures`."""
    with recording_failure(failures, "results.md"):
        write_text(folder / "results.md", "\n".join(map(tables.markdown, made)))
    with recording_failure(failures, "results.tex"):
        write_text(folder / "results.tex", "\n".join(map(tables.latex, made)))
    with recording_failure(failures, "results.csv"):
        rows = [[table.title, table.unit, *line.values()] for table in made for line in table.lines]
        write_csv(folder / "results.csv", ("table", "unit", *tables.COLUMNS), rows)
