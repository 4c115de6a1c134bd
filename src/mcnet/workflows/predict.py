"""mcnet predict: masks, uncertainty, volumes and a report for a batch of scans."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from mcnet import errors
from mcnet.cohort import Case, Findings
from mcnet.cohort.facts import scan_identity
from mcnet.cohort.layouts import chosen, find_cases
from mcnet.errors import Refusal, listing, note, unknown
from mcnet.files import AnyPath, read_json, rebuilt, visible, write_json
from mcnet.imaging import ReadOptions, Volume
from mcnet.imaging.dicom import dicom_files
from mcnet.imaging.exports import write_dicom_seg, write_slicer, write_stl
from mcnet.imaging.reading import stem
from mcnet.inference import Model, PredictOptions, Segmentation, load
from mcnet.inference.card import CARD
from mcnet.report.results import CaseResult
from mcnet.report.views import View
from mcnet.training.ranks import Ranks
from mcnet.workflows.folders import PREDICTION, locked, require_empty, require_same, take
from mcnet.workflows.progress import tracked
from mcnet.workflows.summary import write_summary

Extra = Literal["slicer", "dicom-seg", "stl"]


@dataclass(frozen=True)
class Predicted:
    results: list[CaseResult]
    """In review order."""
    failures: dict[str, str]


def predict(
    model: AnyPath | Model,
    scans: AnyPath,
    output: AnyPath,
    *,
    cases: AnyPath | Sequence[str] | None = None,
    also: Sequence[Extra] = (),
    resume: bool = False,
    device: str | None = None,
    **options: Any,
) -> Predicted:
    """Segment one scan, a folder of scans or a data set's test split. A scan that fails does not stop the others.

    `options` are the fields of `PredictOptions` and `ReadOptions`.
    """
    for extra in set(also) - set(get_args(Extra)):
        raise unknown("output", extra, get_args(Extra))
    reading, folder, ranks = take(ReadOptions, options), Path(output), Ranks.join(device)
    how = take(PredictOptions, options, last=True)
    model = model if isinstance(model, Model) else load(model, str(ranks.device))
    findings = Findings()
    found = find_cases(Path(scans), findings, len(model.card.channels))[0]
    found = chosen(found, cases) if cases is not None else [case for case in found if case.held_out] or found
    findings.refuse_problems()
    for text in findings.notes:
        note(text)
    with ranks.together():
        if not (resume and (folder / PREDICTION).exists()):
            require_empty(folder, "Give --resume to continue a prediction there, or choose a new folder.")
        names = {case.name for case in found}
        others = [path.name for path in visible(folder / "masks") if stem(path) not in names]
        if others or (folder / CARD).exists():
            raise Refusal(f"{folder}: holds other work ({listing(others or [CARD], 3)}). Choose a new folder.")
    with locked(folder, ranks.first):
        predicted = segment_cases(model, found, folder, reading, how, also, ranks)
        if ranks.first:
            write_summary(folder, model, found, reading, predicted.results, predicted.failures)
    return predicted


def segment_cases(
    model: Model,
    cases: Sequence[Case],
    folder: Path,
    reading: ReadOptions,
    how: PredictOptions,
    also: Sequence[Extra],
    ranks: Ranks,
) -> Predicted:
    """Cases that the folder already holds are kept as they are, a user's corrections included."""
    settings = {"the model": model.checksum, **asdict(how), "also": sorted(also), "memory_gb": None}
    settings = json.loads(json.dumps(settings))
    with ranks.together():
        if (folder / "details").exists():
            with errors.reading(folder / PREDICTION, "the record of a prediction"):
                require_same(folder, read_json(folder / PREDICTION)["settings"], settings)
    with ranks.together():
        if ranks.first:
            write_json(folder / PREDICTION, {"classes": asdict(model.card.classes), "settings": settings})
    results, failures, findings = [], {}, Findings()
    for case in tracked(ranks.share(cases), "Segmenting", ranks.first):
        try:
            scan = case.read(len(model.card.channels), reading)
            findings.note(scan.notes, case.name)
            results.append(_kept(case, scan, folder) or _segment(model, case, scan, folder, reading, how, also))
        except Refusal as refusal:
            failures[case.name] = str(refusal)
    for text in findings.notes:
        note(text)
    shares = ranks.gather((results, failures))
    results = [result for share, _ in shares for result in share]
    failures = {name: cause for _, share in shares for name, cause in share.items()}
    if failures and not results:
        if ranks.first and not (folder / "details").exists():
            (folder / PREDICTION).unlink()
        causes = {cause: name for name, cause in reversed(failures.items())}
        Findings([f"{name}: {cause}" for cause, name in reversed(causes.items())]).refuse_problems()
    return Predicted(sorted(results, key=lambda result: result.review_key), failures)


def _kept(case: Case, scan: Volume, folder: Path) -> CaseResult | None:
    mask, details = folder / "masks" / f"{case.name}.nii.gz", folder / "details" / f"{case.name}.json"
    if not mask.exists():
        return None
    with errors.reading(details, "the record of a case"):
        if not details.exists() or (content := read_json(details))["scan"] != scan_identity(scan):
            raise Refusal(f"{mask}: was not made from this scan as it now is. Move it away to have it made again.")
        return rebuilt(CaseResult, content["result"])


def _segment(
    model: Model, case: Case, scan: Volume, folder: Path, reading: ReadOptions, how: PredictOptions, also: Sequence[str]
) -> CaseResult:
    if "dicom-seg" in also and not any(dicom_files(case.images[0])):
        raise Refusal(f"{case.images[0]}: is not DICOM, and DICOM-SEG must refer to a series. Leave out dicom-seg.")
    if "stl" in also and not scan.grid.measured:
        raise Refusal(f"{case.images[0]}: has no geometry, which a mesh needs. Give --spacing, or leave out stl.")
    found = model.predict(scan, **asdict(how))
    view = View.of(scan, [found.mask], found.uncertainty, model.card.classes.values)
    volumes = found.volumes_ml
    result = CaseResult(
        case.name, found.voxels, volumes, {name: list(flags) for name, flags in found.flags.items()}, found.unlike,
        found.confidence, view.descriptor(), view.picture(),
    )  # fmt: skip
    found.uncertainty.save(folder / "uncertainty" / f"{case.name}.nii.gz")
    _write_extras(model, case, found, folder, case.series or reading.series, also)
    write_json(folder / "details" / f"{case.name}.json", {"scan": scan_identity(scan), "result": asdict(result)}, None)
    # The mask comes last: a case that has one is complete.
    found.mask.save(folder / "masks" / f"{case.name}.nii.gz")
    return result


def _write_extras(
    model: Model, case: Case, found: Segmentation, folder: Path, series: str | None, also: Sequence[str]
) -> None:
    names = model.card.classes.by_value
    if found.probabilities is not None:
        found.probabilities.save(folder / "probabilities" / f"{case.name}.nii.gz")
    if "slicer" in also and not (target := folder / "slicer" / f"{case.name}.seg.nrrd").exists():
        write_slicer(target, found.mask, names)
    if "dicom-seg" in also:
        write_dicom_seg(folder / "dicom-seg" / f"{case.name}.dcm", found.mask, names, case.images[0], series)
    for value, name in names.items() if "stl" in also else ():
        if found.voxels[name]:
            plain = re.sub(r"\W+", "_", name)[:60]
            write_stl(
                folder / "stl" / case.name / f"{value}_{plain}.stl", found.mask.voxels == value, found.mask.affine
            )
