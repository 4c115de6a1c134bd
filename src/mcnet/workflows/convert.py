"""mcnet import and mcnet export: models from the authors' code, and to ONNX."""

from pathlib import Path

from mcnet.cohort import Classes, Normalisation, Plan
from mcnet.errors import Refusal, unknown
from mcnet.files import AnyPath
from mcnet.inference.authors import read_checkpoint
from mcnet.inference.card import Card, read_model, write_model
from mcnet.inference.export import write_onnx
from mcnet.training.recipe import RECIPES
from mcnet.workflows.folders import require_empty

_PUBLISHED = ("paper", "paper-pancreas")


def import_checkpoint(weights: AnyPath, output: AnyPath, recipe: str = "paper") -> Card:
    """The model takes scans as the benchmarks store them: cropped, standardised and without geometry."""
    if recipe not in _PUBLISHED:
        raise unknown("recipe for an imported model", recipe, _PUBLISHED)
    require_empty(Path(output))
    network, published = read_checkpoint(Path(weights)), RECIPES[recipe]
    spec = network.spec
    assert published.patch is not None
    plan = Plan(
        geometry="none",
        frame=((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)),
        slice_axis=None,
        spacing=(1.0, 1.0, 1.0),
        normalisation=(Normalisation("keep-standardised"),) * spec.channels,
        patch=published.patch,
        kernels=spec.kernels,
        strides=spec.strides,
    )
    classes = Classes.of({value: f"label {value}" for value in range(1, spec.classes)})
    # MC-Net+ is tested by its first decoder alone, MC-Net by the mean of both.
    testing = published.testing(plan, spec, (0,) if len(spec.decoders) == 3 else None)
    channels = tuple(f"channel {number}" for number in range(spec.channels))
    card = Card(plan, classes, channels, spec, testing, {"settings": {"method": "imported", "recipe": recipe}})
    write_model(Path(output), card, network)
    return card


def export(model: AnyPath, output: AnyPath) -> None:
    if Path(output).exists():
        raise Refusal(f"{output}: exists, and will not be overwritten. Choose another name.")
    write_onnx(Path(output), *read_model(Path(model)))
