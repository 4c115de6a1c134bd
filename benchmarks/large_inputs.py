"""Times reading a DICOM series of 600 slices beside SimpleITK, and opening a report of 1,000 scans. Prints JSON."""

import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pydicom
import SimpleITK as sitk
import tyro
from playwright.sync_api import sync_playwright

import mcnet
from mcnet.report.page import Report, write_report
from mcnet.storage.formats import read_stored
from mcnet.validation import rebuilt


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def series(one_slice: Path, folder: Path) -> dict[str, object]:
    file = pydicom.dcmread(one_slice)
    for index in range(600):
        file.SOPInstanceUID, file.InstanceNumber = pydicom.uid.generate_uid(), index + 1
        file.ImagePositionPatient[2] = index
        file.save_as(folder / f"{index}.dcm")

    def theirs() -> object:
        return sitk.GetArrayFromImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))

    turns = [(seconds(lambda: mcnet.read_volume(folder)), seconds(theirs)) for _ in range(3)]
    ours, itk = map(statistics.median, zip(*turns, strict=True))
    return {"shape": [file.Columns, file.Rows, 600], "mcnet_s": ours, "simpleitk_s": itk}


def report(predictions: Path, folder: Path) -> dict[str, object]:
    classes = rebuilt(mcnet.Classes, read_stored("prediction", predictions / "prediction.json")["classes"])
    real = [rebuilt(mcnet.CaseResult, read_stored("case", path)["result"]) for path in predictions.glob("details/*")]
    results = []
    for number in range(1000):
        one = real[number % len(real)]
        # Each picture has its own address, so that the browser cannot share them.
        results.append(replace(one, name=f"case{number}", picture=one.picture.replace(";", f";n={number};", 1)))
    training, path = {"settings": {"method": "", "recipe": ""}}, folder / "report.html"
    write_report(path, Report(classes, training, {}, [], results, [], None))
    with sync_playwright() as playwright:
        browser, times = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(3):
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            times.append(seconds(lambda page=page: (page.goto(path.as_uri()), page.screenshot())))
            page.close()
    return {"classes": len(classes.values), "megabytes": path.stat().st_size / 1e6, "open_s": statistics.median(times)}


def main(one_slice: Path, predictions: Path) -> None:
    """Each figure is the median of three.

    Args:
        one_slice: An axial DICOM file, which is repeated.
        predictions: A folder that `predict` wrote, whose cases are repeated.
    """
    with tempfile.TemporaryDirectory() as slices, tempfile.TemporaryDirectory() as page:
        print(
            json.dumps({"series": series(one_slice, Path(slices)), "report": report(predictions, Path(page))}, indent=1)
        )


if __name__ == "__main__":
    tyro.cli(main)
