"""mcnet import: a checkpoint of the authors' code, as a model folder."""

from pathlib import Path

from mcnet.cohort import Classes, Normalisation, Plan
from mcnet.cohort.classes import default_name
from mcnet.config.presets import RECIPES
from mcnet.errors import unknown
from mcnet.inference.authors import read_checkpoint
from mcnet.inference.card import Card, Testing, write_model
from mcnet.storage.files import AnyPath
from mcnet.storage.folders import require_empty

_PUBLISHED = ("paper", "paper-pancreas")


def import_checkpoint(weights: AnyPath, output: AnyPath, recipe: str = "paper") -> Card:
    """The model takes scans as the benchmarks store them: cropped, standardised and without geometry."""
    if recipe not in _PUBLISHED:
        raise unknown("recipe for an imported model", recipe, _PUBLISHED)
    require_empty(Path(output))
    network, published = read_checkpoint(Path(weights)), RECIPES[recipe]
    spec = network.spec
    plan = Plan(
        geometry="none",
        frame=((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)),
        slice_axis=None,
        spacing=(1.0, 1.0, 1.0),
        normalisation=(Normalisation("keep-standardised"),) * spec.channels,
        patch=published["patch"],
        kernels=spec.kernels,
        strides=spec.strides,
    )
    classes = Classes.of({value: default_name(value) for value in range(1, spec.classes)})
    # MC-Net+ is tested by its first decoder alone, MC-Net by the mean of both.
    tested = (0,) if len(spec.decoders) == 3 else tuple(range(len(spec.decoders)))
    testing = Testing(published["windows"], published["window_stride"], tested, published["postprocess"])
    channels = tuple(f"channel {number}" for number in range(spec.channels))
    card = Card(plan, classes, channels, spec, testing, {"settings": {"method": "imported", "recipe": recipe}})
    write_model(Path(output), card, network)
    return card
