"""The model as an ONNX file."""

import json
import logging
import warnings
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from mcnet.errors import Refusal
from mcnet.inference.card import Card
from mcnet.inference.sliding_windows import with_shifted_pass
from mcnet.inference.uncertainty import predict_window
from mcnet.networks import VNet
from mcnet.storage.files import write_bytes
from mcnet.storage.formats import FORMAT


class _Exported(nn.Module):
    def __init__(self, card: Card, network: VNet) -> None:
        super().__init__()
        self.network, self.testing = network.folded().cpu(), card.testing

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        once = partial(predict_window, network=self.network, decoders=self.testing.decoders)
        answer = with_shifted_pass(image, once, self.network.spec) if self.testing.windows == "shifted" else once(image)
        return answer[:, :-1], answer[:, -1:]


def write_onnx(path: Path, card: Card, network: VNet) -> None:
    """The network with its tested decoders and passes, and the card as metadata."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise Refusal("Export needs the onnx extra. In a clone of mcnet, run: pip install '.[onnx]'")
    multiple = card.network.multiple
    example = torch.zeros(1, card.network.channels, *(count * unit for count, unit in enumerate(multiple, 2)))
    sides = dict.fromkeys((2, 3, 4), torch.export.Dim.AUTO)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Exported(card, network).eval(),
            (example,),
            input_names=["image"],
            output_names=["probabilities", "uncertainty"],
            dynamic_shapes=(sides,),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes each node's source lines, with paths of this machine.
    for entry in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        entry.ClearField("metadata_props")
    model.metadata_props.add(key="mcnet", value=json.dumps({"format": FORMAT, **asdict(card), "multiple": multiple}))
    write_bytes(path, model.SerializeToString())
