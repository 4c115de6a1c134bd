"""mcnet predict: masks, uncertainty, volumes and a report for a batch of scans."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from mcnet.cohort import Case, Findings, ScanCache
from mcnet.cohort.layouts import chosen, find_cases
from mcnet.config.settings import PredictionSettings, PredictKeywords, ReadingSettings
from mcnet.errors import Refusal, listing, note
from mcnet.imaging import ReadOptions
from mcnet.imaging.reading import stem
from mcnet.inference import Model, PredictOptions, load
from mcnet.outputs.cases import Extra, Predicted, PredictionFolder
from mcnet.outputs.summary import stored_accuracy, write_summary
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import AnyPath, visible
from mcnet.storage.folders import claimed, require_usable
from mcnet.validation import checked, subset
from mcnet.workflows import CaseList


@checked()
def predict(
    model: AnyPath | Model,
    scans: AnyPath,
    output: AnyPath,
    *,
    cases: CaseList | None = None,
    also: Sequence[Extra] = (),
    resume: bool = False,
    device: str | None = None,
    **settings: Unpack[PredictKeywords],
) -> Predicted:
    """Segment scans, and write their masks, uncertainty maps, volumes and a report.

    A scan or a file that fails does not stop the others.

    Args:
        model: The folder that `train` wrote, or a loaded model.
        scans: One scan, a folder of scans, or a data set (its test split, if it has one).
        output: A new or empty folder.
        cases: The names of the cases to segment, or a file with one on each line.
        also: Further outputs: slicer, dicom-seg or stl.
        resume: Keep the files already in the folder, and make the missing ones.
        device: cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu.
        **settings: The prediction and reading settings.
    """
    folder, ranks = Path(output), Ranks.join(device)
    if not isinstance(model, Model):
        model = load(model, str(ranks.device))
    found = _find_scans(Path(scans), cases, len(model.card.channels))
    ranks.on_first(lambda: _require_free(folder, found, resume))
    accuracy = stored_accuracy(model.folder) if model.folder else []
    reading = ReadOptions(**subset(ReadingSettings, settings))
    options = PredictOptions(**subset(PredictionSettings, settings))
    outputs = PredictionFolder(folder, model, reading, ScanCache(), options, also)
    with claimed(folder, "predict", resume, ranks.rank):
        predicted = outputs.segment(found, ranks)
        if not predicted.results:
            # One line for each different cause.
            causes = {cause: name for name, cause in reversed(predicted.failures.items())}
            Findings([f"{name}: {cause}" for cause, name in reversed(causes.items())]).refuse_problems()
        if ranks.first:
            write_summary(outputs, predicted, accuracy)
    return predicted


def _find_scans(scans: Path, cases: CaseList | None, channels: int) -> list[Case]:
    findings = Findings()
    found = find_cases(scans, findings, channels)[0]
    findings.refuse_problems()
    for text in findings.notes:
        note(text)
    if cases is not None:
        return chosen(found, cases)
    return [case for case in found if case.held_out] or found


def _require_free(folder: Path, cases: Sequence[Case], resume: bool) -> None:
    require_usable(folder, "predict", resume)
    names = {case.name for case in cases}
    if others := [path.name for path in visible(folder / "masks") if stem(path) not in names]:
        raise Refusal(f"{folder}: holds other work ({listing(others, 3)}). Choose a new folder.")
