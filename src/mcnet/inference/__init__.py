"""The model, sliding windows, uncertainty, post-processing and export."""

from mcnet.inference.model import Model, PredictOptions, load
from mcnet.inference.segmentation import Segmentation

__all__ = ["Model", "PredictOptions", "Segmentation", "load"]
