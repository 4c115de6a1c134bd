"""3D medical image segmentation from a few outlined scans and many unlabelled ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from mcnet.cohort import Classes as Classes
    from mcnet.cohort import Plan as Plan
    from mcnet.errors import Refusal as Refusal
    from mcnet.experiments.comparison import Comparison as Comparison
    from mcnet.experiments.tables import Table as Table
    from mcnet.imaging import Grid as Grid
    from mcnet.imaging import Volume as Volume
    from mcnet.imaging import read_volume as read_volume
    from mcnet.inference import Model as Model
    from mcnet.inference import Segmentation as Segmentation
    from mcnet.inference import load as load
    from mcnet.inference.card import Card as Card
    from mcnet.metrics import Evaluation as Evaluation
    from mcnet.metrics import Scores as Scores
    from mcnet.outputs.cases import Predicted as Predicted
    from mcnet.report.results import CaseResult as CaseResult
    from mcnet.workflows.check import Checked as Checked
    from mcnet.workflows.check import check as check
    from mcnet.workflows.compare import compare as compare
    from mcnet.workflows.evaluate import evaluate as evaluate
    from mcnet.workflows.measure import Measured as Measured
    from mcnet.workflows.measure import measure as measure
    from mcnet.workflows.predict import predict as predict
    from mcnet.workflows.suggest import suggest as suggest
    from mcnet.workflows.train import train as train

# Loaded on first use, so that `mcnet --help` does not wait for torch.
_HOMES = {
    "check": "workflows.check",
    "suggest": "workflows.suggest",
    "train": "workflows.train",
    "predict": "workflows.predict",
    "measure": "workflows.measure",
    "evaluate": "workflows.evaluate",
    "compare": "workflows.compare",
    "load": "inference",
    "read_volume": "imaging",
    "Model": "inference",
    "Segmentation": "inference",
    "Volume": "imaging",
    "Grid": "imaging",
    "Card": "inference.card",
    "Plan": "cohort",
    "Classes": "cohort",
    "Checked": "workflows.check",
    "Predicted": "outputs.cases",
    "Measured": "workflows.measure",
    "CaseResult": "report.results",
    "Evaluation": "metrics",
    "Scores": "metrics",
    "Comparison": "experiments.comparison",
    "Table": "experiments.tables",
    "Refusal": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mcnet' has no attribute {name!r}")
    return getattr(import_module(f"mcnet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
