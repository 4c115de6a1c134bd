"""mcnet demo: the whole workflow on synthetic phantoms."""

from pathlib import Path

from mcnet.cohort.phantoms import write_phantoms
from mcnet.imaging import read_volume
from mcnet.metrics import Evaluation
from mcnet.report.views import write_overlay
from mcnet.runtime.progress import say
from mcnet.storage.files import AnyPath
from mcnet.storage.folders import require_empty
from mcnet.workflows.evaluate import evaluate
from mcnet.workflows.predict import predict
from mcnet.workflows.train import train


def demo(output: AnyPath, minutes: float = 1.0, device: str | None = None) -> Evaluation:
    """Make a small cohort in a new folder, train on it for `minutes`, and score the held-out phantoms."""
    folder = Path(output)
    require_empty(folder)
    say("Making synthetic phantoms. They are not patients, and their scores say nothing about real scans.")
    data = folder / "phantoms"
    write_phantoms(data, labelled=4, unlabelled=16, held_out=6)
    model = train(data, folder / "run", minutes=minutes, device=device, compile=False)
    name = predict(model, data, folder / "held_out").results[0].name + ".nii.gz"
    scan, truth = read_volume(data / "imagesTs" / name), read_volume(data / "labelsTs" / name)
    write_overlay(folder / "overlay.png", scan, [truth, model.predict(scan).mask], ["True mask", "Prediction"])
    return evaluate(folder / "held_out", data)
