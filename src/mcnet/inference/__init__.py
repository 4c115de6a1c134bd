"""The model folder, and prediction."""

from mcnet.inference.model import Model, PredictOptions, Segmentation, load

__all__ = ["Model", "PredictOptions", "Segmentation", "load"]
