"""Reading a checkpoint of the MC-Net authors' code."""

import pickle
import re
from pathlib import Path

import torch
from torch import Tensor

from mcnet.errors import Refusal, listing, reading
from mcnet.networks import NetworkSpec, Upsampling, VNet

_BLOCKS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _our_name(name: str) -> str:
    name = re.sub(r"^decoder(\d)\.", lambda match: f"decoders.{int(match[1]) - 1}.", name).replace("out_conv", "head")
    block = re.search(rf"block_({'|'.join(_BLOCKS)})(_dw|_up|)\.conv", name)
    if block is None:
        return name
    # They number the blocks straight through; we number each side's by level.
    number = _BLOCKS.index(block[1])
    part, level = {"_dw": ("downs", number), "_up": ("ups", 7 - number), "": ("stages", min(number, 8 - number))}[
        block[2]
    ]
    return name.replace(block[0], f"{part}.{level}")


def read_checkpoint(path: Path) -> VNet:
    """The network, with one to three decoders. Only tensors are loaded."""
    with reading(path, "a PyTorch checkpoint"):
        try:
            content = torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise Refusal(
                f"{path}: is not a file of tensors alone, and loading it could run code. Save model.state_dict() from "
                "the program that made it."
            ) from None
    with reading(path, "the weights of the authors' V-Net"):
        content = next((content[key] for key in ("net", "state_dict", "model") if key in content), content)
        weights: dict[str, Tensor] = {_our_name(name.removeprefix("module.")): value for name, value in content.items()}
        first, head = weights["encoder.stages.0.0.weight"], weights["decoders.0.head.weight"]
        usual: tuple[Upsampling, ...] = ("trilinear", "trilinear", "nearest")
        decoders: tuple[Upsampling, ...] = tuple(
            "transposed" if f"decoders.{number}.ups.0.0.weight" in weights else kind
            for number, kind in enumerate(usual)
            if f"decoders.{number}.head.weight" in weights
        )
        network = VNet(NetworkSpec(channels=first.shape[1], classes=len(head), decoders=decoders))
        if odd := weights.keys() ^ network.state_dict().keys():
            raise Refusal(f"{path}: is not the authors' V-Net; it differs in {listing(sorted(odd), 3)}.")
        network.load_state_dict(weights)
    return network
