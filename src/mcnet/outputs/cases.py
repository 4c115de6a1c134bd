"""Each case's files in a prediction folder. A file that cannot be made costs that file alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from mcnet.cohort import Case, Cohort, Findings, ScanCache
from mcnet.cohort.classes import among
from mcnet.cohort.facts import scan_identity
from mcnet.cohort.mask_pairs import PREDICTION
from mcnet.errors import Refusal, note, reading, recording_failure
from mcnet.imaging import ReadOptions, Volume
from mcnet.imaging.alignment import onto_grid
from mcnet.imaging.dicom_files import dicom_files
from mcnet.imaging.dicom_seg import write_dicom_seg
from mcnet.imaging.exports import write_slicer, write_stl
from mcnet.imaging.reading import read_file
from mcnet.inference import Model, PredictOptions, Segmentation
from mcnet.report.results import CaseResult
from mcnet.report.viewer import viewer_file, write_viewer
from mcnet.report.views import View
from mcnet.runtime.progress import tracked
from mcnet.runtime.ranks import Ranks
from mcnet.storage.files import remove_own
from mcnet.storage.folders import require_same
from mcnet.storage.formats import read_stored, write_stored
from mcnet.validation import rebuilt

Extra = Literal["slicer", "dicom-seg", "stl"]
Writer = Callable[[Path, Segmentation], None]


@dataclass(frozen=True)
class Predicted:
    """What `predict` returns."""

    results: list[CaseResult] = field(default_factory=list)
    """The cases that have a mask, in review order."""
    failures: dict[str, str] = field(default_factory=dict)
    """Each case or file that could not be made, with its cause. `resume=True` tries them again."""


@dataclass(frozen=True)
class PredictionFolder:
    """A claimed folder, with what is to be made there and how."""

    path: Path
    model: Model
    reading: ReadOptions
    cache: ScanCache
    options: PredictOptions = field(default_factory=PredictOptions)
    also: Sequence[Extra] = ()
    cohort: Cohort | None = None
    """Of a run. The masks of its partly labelled cases keep all that is drawn."""

    def read_scan(self, case: Case) -> Volume:
        """One case's scan."""
        return self.cache.read(case, len(self.model.card.channels), self.reading)

    def saved_mask(self, case: str, scan: Volume) -> Volume:
        """A case's mask as it now is, which may be as the user corrected it."""
        path = self._volume_file("masks", case)
        stored = read_file(path)
        return Volume(onto_grid(path, stored, scan.grid, "same")[0], scan.grid, by_model=stored.by_model)

    def segment(self, cases: Sequence[Case], ranks: Ranks) -> Predicted:
        """Make what is missing. Files that are there stay as they are, a user's corrections included."""
        ranks.on_first(self._begin)
        share, findings = Predicted(), Findings()
        for case in tracked(ranks.share(cases), "Segmenting", ranks.first):
            with recording_failure(share.failures, case.name):
                scan = self.read_scan(case)
                findings.note(scan.notes, case.name)
                share.results.append(self._complete(case, scan, share.failures))
        for text in findings.notes:
            note(text)
        predicted = Predicted()
        for part in ranks.gather(share):
            predicted.results.extend(part.results)
            predicted.failures.update(part.failures)
        predicted.results.sort(key=lambda result: result.review_key)
        if ranks.first and not (self.path / "details").exists():
            remove_own(self.path / PREDICTION)
        return predicted

    def _begin(self) -> None:
        settings = {"the model": self.model.checksum, **asdict(self.options)}
        # These change no mask.
        del settings["memory_gb"], settings["probabilities"]
        path = self.path / PREDICTION
        if (self.path / "details").exists():
            with reading(path, "the record of a prediction"):
                require_same(self.path, read_stored("prediction", path)["settings"], settings)
        else:
            write_stored(path, {"classes": asdict(self.model.card.classes), "settings": settings})

    def _volume_file(self, kind: str, case: str) -> Path:
        return self.path / kind / f"{case}.nii.gz"

    def _complete(self, case: Case, scan: Volume, failures: dict[str, str]) -> CaseResult:
        found, result = None, self._stored_result(case, scan)
        is_new = result is None
        if result is None:
            found = self._segmented(case, scan)
            result = case_result(case, scan, found)
            # What was made from an earlier version of the scan must not pass for this one's.
            for path in [self.path / "stl" / case.name, *self._extras(case, scan, result)]:
                remove_own(path)
            details = {"scan": scan_identity(scan), "result": asdict(result)}
            write_stored(_details_file(self.path, case.name), details, None)
            found.mask.save(self._volume_file("masks", case.name))
        for path, write in self._extras(case, scan, result).items():
            if is_new or not path.exists():
                with recording_failure(failures, path.relative_to(self.path).as_posix()):
                    found = found or self._segmented(case, scan)
                    write(path, found)
        return result

    def _segmented(self, case: Case, scan: Volume) -> Segmentation:
        drawn = self.cohort.read_labels(case) if self.cohort and case.mask else None
        return self.model.segment(scan, self.options, drawn)

    def _stored_result(self, case: Case, scan: Volume) -> CaseResult | None:
        mask = self._volume_file("masks", case.name)
        if not mask.exists():
            return None
        result = stored_result(self.path, case, scan)
        if result is None:
            raise Refusal(f"{mask}: was not made from this scan as it now is. Move it away to have it made again.")
        return result

    def _extras(self, case: Case, scan: Volume, result: CaseResult) -> dict[Path, Writer]:
        """Every file that is wanted beside the mask."""
        extras: dict[Path, Writer] = {self._volume_file("uncertainty", case.name): _write_uncertainty}
        extras[viewer_file(self.path, case.name)] = partial(_write_viewer, scan, result)
        if self.options.probabilities:
            extras[self._volume_file("probabilities", case.name)] = _write_probabilities
        if "slicer" in self.also:
            extras[self.path / "slicer" / f"{case.name}.seg.nrrd"] = _write_slicer
        if "dicom-seg" in self.also:
            series = case.series or self.reading.series
            extras[self.path / "dicom-seg" / f"{case.name}.dcm"] = partial(_write_dicom_seg, case.images[0], series)
        for name, values in self.model.card.classes.measured_values.items():
            if "stl" in self.also and result.voxels[name]:
                plain = "+".join(map(str, values))[:60] + "_" + re.sub(r"\W+", "_", name)[:60]
                extras[self.path / "stl" / case.name / f"{plain}.stl"] = partial(_write_stl, values)
        return extras


def _details_file(folder: Path, case: str) -> Path:
    return folder / "details" / f"{case}.json"


def stored_result(folder: Path, case: Case, scan: Volume) -> CaseResult | None:
    """What a prediction folder holds of a case, if that was made from this very scan."""
    details = _details_file(folder, case.name)
    if not details.exists():
        return None
    with reading(details, "the record of a case"):
        content = read_stored("case", details)
        return rebuilt(CaseResult, content["result"]) if content.get("scan") == scan_identity(scan) else None


def case_result(case: Case, scan: Volume, found: Segmentation) -> CaseResult:
    """What is kept of a segmentation."""
    view = View.of(scan, [found.mask], found.uncertainty, found.classes.values)
    return CaseResult(
        name=case.name,
        voxels=found.voxels,
        volumes_ml=found.volumes_ml,
        flags={name: list(flags) for name, flags in found.flags.items()},
        unlike=found.unlike,
        confidence=found.confidence,
        descriptor=view.descriptor(),
        picture=view.picture(),
        removed_voxels=found.removed_voxels,
        flag_details=found.flag_details,
    )


def _write_uncertainty(path: Path, found: Segmentation) -> None:
    found.uncertainty.save(path)


def _write_viewer(scan: Volume, result: CaseResult, path: Path, found: Segmentation) -> None:
    write_viewer(path, result, View.of(scan, [found.mask], found.uncertainty, found.classes.values))


def _write_probabilities(path: Path, found: Segmentation) -> None:
    assert found.probabilities is not None
    found.probabilities.save(path)


def _write_slicer(path: Path, found: Segmentation) -> None:
    write_slicer(path, found.mask, found.classes.by_value)


def _write_dicom_seg(source: Path, series: str | None, path: Path, found: Segmentation) -> None:
    if not any(dicom_files(source)):
        raise Refusal(f"{source}: is not DICOM, and DICOM-SEG must refer to a series. Leave out dicom-seg.")
    write_dicom_seg(path, found.mask, found.classes.by_value, source, series)


def _write_stl(values: tuple[int, ...], path: Path, found: Segmentation) -> None:
    if not found.mask.grid.measured:
        raise Refusal("The scan has no geometry, which a mesh needs. Give --spacing, or leave out stl.")
    write_stl(path, among(found.mask.voxels, values), found.mask.grid)
