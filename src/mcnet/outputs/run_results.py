"""What a run's folder gets beside its model: the accuracy, the unlabelled scans' masks, and the report."""

import json
from dataclasses import asdict
from pathlib import Path

from mcnet.cohort import Case, Cohort
from mcnet.errors import note, recording_failure
from mcnet.experiments.folds import held_out_accuracy
from mcnet.imaging import Volume
from mcnet.imaging.exports import write_slicer
from mcnet.inference import Model
from mcnet.inference.card import CARD
from mcnet.outputs.cases import Predicted, PredictionFolder
from mcnet.outputs.suggestion import next_to_outline, outlined_descriptor, signs_of_failure
from mcnet.outputs.summary import ACCURACY, stored_accuracy, write_summary
from mcnet.report.page import REPORT
from mcnet.report.results import CROSS_VALIDATION, LEAST_FOR_FOLDS, Accuracy, RunSummary
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import own_files, read_text, remove_own, write_json, write_text
from mcnet.storage.ledger import RESUME
from mcnet.training.run_folder import LOG


def _to_segment(cohort: Cohort) -> list[Case]:
    return cohort.partly_labelled + [case for case in cohort.cases if not case.mask]


def is_finished(folder: Path, cohort: Cohort, predict: bool) -> bool:
    """Whether nothing is left to do. The resume state goes last, and only once nothing has failed."""
    wanted = [folder / CARD, folder / REPORT]
    if predict:
        wanted += [folder / "masks" / f"{case.name}.nii.gz" for case in _to_segment(cohort)]
    return all(path.exists() for path in wanted) and not own_files(folder / RESUME)


def stored_cross_validation(folder: Path) -> Accuracy | None:
    """That of an earlier sitting, whose folds' models may be gone."""
    return next((accuracy for accuracy in stored_accuracy(folder) if CROSS_VALIDATION in accuracy.basis), None)


def finish_run(
    folder: Path, model: Model, cohort: Cohort, cross_validation: Accuracy | None, ranks: Ranks, predict: bool
) -> dict[str, str]:
    """Make all that follows training, and return what failed.

    Args:
        folder: The run's, which must be claimed.
        model: The finished model.
        cohort: What it was trained on.
        cross_validation: Its result, if there were folds.
        ranks: They share out the cases.
        predict: Whether to segment the unlabelled and the held-out scans.
    """
    # While this is there, the run counts as unfinished.
    ranks.on_first(lambda: write_text(folder / RESUME / "finishing", ""))
    outputs = PredictionFolder(folder, model, cohort.options, cohort.cache, cohort=cohort)
    # Masks from an earlier sitting stay in the table and the report.
    cases = _to_segment(cohort) if predict or (folder / "details").exists() else []
    predicted = outputs.segment(cases, ranks) if cases else Predicted()
    failures = predicted.failures
    if not ranks.first:
        return failures

    accuracy = [cross_validation] if cross_validation else []
    with recording_failure(failures, ACCURACY):
        if predict and any(cohort.masks[case.name].structures for case in cohort.scorable):
            accuracy.append(held_out_accuracy(model, cohort))
        if accuracy:
            write_json(folder / ACCURACY, [asdict(measured) for measured in accuracy])
        elif len(cohort.labelled) < LEAST_FOR_FOLDS:
            note(f"Accuracy is unmeasured, and {len(cohort.labelled)} mask(s) are too few to cross-validate.")
        else:
            note("No held-out scans were scored, so accuracy is unmeasured. See --folds and mcnet evaluate.")
    suggested = []
    with recording_failure(failures, "outline_next"):
        suggested = _suggested(predicted, cohort)
    warning = signs_of_failure(predicted.results)
    if warning and suggested:
        note(f"{warning} Outline {suggested[0]} next and train again, or give more --minutes.")
    for case in cases:
        target = f"outline_next/{case.name}.seg.nrrd"
        if case.name in suggested and not (folder / target).exists():
            with recording_failure(failures, target):
                mask = outputs.saved_mask(case.name, outputs.read_scan(case))
                write_slicer(folder / target, mask, cohort.classes.by_value)
    log = []
    with recording_failure(failures, LOG):
        log = [json.loads(line) for line in read_text(folder / LOG).splitlines()]
    write_summary(outputs, predicted, accuracy, RunSummary(log, suggested, warning))
    if not failures:
        remove_own(folder / RESUME)
    return failures


def _suggested(predicted: Predicted, cohort: Cohort) -> list[str]:
    outlined = []
    completed = {result.name: result.descriptor for result in predicted.results}
    for case in cohort.labelled if predicted.results else ():
        if case.name in completed:
            outlined.append(completed[case.name])
            continue
        scan = cohort.read_scan(case)
        outlined.append(outlined_descriptor(scan, Volume(cohort.read_labels(case).indices, scan.grid)))
    unlabelled = {case.name for case in cohort.unlabelled}
    return next_to_outline([result for result in predicted.results if result.name in unlabelled], outlined)
