"""3D medical image segmentation from a few outlined scans and many bare ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from mcnet.errors import Refusal as Refusal
    from mcnet.imaging import Volume as Volume
    from mcnet.imaging import read_volume as read_volume
    from mcnet.inference import load as load
    from mcnet.workflows.check import check as check
    from mcnet.workflows.compare import compare as compare
    from mcnet.workflows.evaluate import evaluate as evaluate
    from mcnet.workflows.predict import predict as predict
    from mcnet.workflows.train import train as train

# Loaded on first use, so that `mcnet --help` does not wait for torch.
_HOMES = {
    "Refusal": "errors",
    "Volume": "imaging",
    "read_volume": "imaging",
    "load": "inference",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "evaluate": "workflows.evaluate",
    "predict": "workflows.predict",
    "train": "workflows.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mcnet' has no attribute {name!r}")
    return getattr(import_module(f"mcnet.{_HOMES[name]}"), name)
