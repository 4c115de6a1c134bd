"""mcnet export: a model as an ONNX file."""

import os
from pathlib import Path

from mcnet.errors import Refusal
from mcnet.inference import load
from mcnet.inference.export import write_onnx
from mcnet.storage.files import AnyPath


def export(model: AnyPath, output: AnyPath) -> None:
    """Write the network of a model folder to a new file, with the plan in its metadata."""
    if os.path.lexists(output):
        raise Refusal(f"{output}: exists, and will not be overwritten. Choose another name.")
    loaded = load(model, "cpu")
    write_onnx(Path(output), loaded.card, loaded.network)
