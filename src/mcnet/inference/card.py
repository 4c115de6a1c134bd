"""The model folder: model.json, which says all about a model but its weights, and model.safetensors."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mcnet import __version__
from mcnet.cohort import Classes, Plan
from mcnet.errors import Refusal, reading
from mcnet.files import read_json, rebuilt, write_bytes, write_json
from mcnet.inference.windows import Covering
from mcnet.networks import NetworkSpec, Triple, VNet

FORMAT = 2
CARD, WEIGHTS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class Testing:
    """How the model predicts unless told otherwise."""

    windows: Covering
    stride: Triple
    """Of the paper's windows."""
    decoders: tuple[int, ...]
    """Those whose mean is the prediction."""
    keep_largest: tuple[int, ...]
    """Classes cut down to their largest piece, in this order; 0 stands for all classes together."""


def _versions() -> dict[str, str]:
    return {"mcnet": __version__, "torch": str(torch.__version__)}


@dataclass(frozen=True)
class Card:
    plan: Plan
    classes: Classes
    channels: tuple[str, ...]
    network: NetworkSpec
    testing: Testing
    training: dict[str, Any]
    """Settings and counts, for the record. No case names and no paths."""
    versions: dict[str, str] = field(default_factory=_versions)


def _checksum(content: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + weights).hexdigest()


def _serialised(network: VNet) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()})


def checksum(card: Card, network: VNet) -> str:
    """Of all that decides a prediction."""
    return _checksum({"plan": asdict(card.plan), "testing": asdict(card.testing)}, _serialised(network))


def write_model(folder: Path, card: Card, network: VNet) -> None:
    """model.json comes last, so a folder that has one is complete."""
    weights = _serialised(network)
    content = {"format": FORMAT, **asdict(card)}
    write_bytes(folder / WEIGHTS, weights)
    write_json(folder / CARD, content | {"sha256": _checksum(content, weights)})


def read_model(folder: Path) -> tuple[Card, VNet]:
    if not (folder / CARD).is_file():
        raise Refusal(
            f"{folder}: has no {CARD}, so it is not a finished model. Give the folder that train wrote, finish the "
            "run with --resume, or convert the authors' checkpoint with mcnet import."
        )
    content = read_json(folder / CARD)
    with reading(folder / CARD, "a model description"):
        if content["format"] > FORMAT:
            raise Refusal(f"{folder / CARD}: has format {content['format']}, newer than {FORMAT}. Upgrade mcnet.")
        stated = content.pop("sha256")
    with reading(folder / WEIGHTS, "model weights"):
        weights = (folder / WEIGHTS).read_bytes()
    if stated != _checksum(content, weights):
        raise Refusal(f"{folder}: {CARD} or {WEIGHTS} is damaged or was edited. Copy both files again.")
    with reading(folder / CARD, "a model description"), torch.random.fork_rng([]):
        del content["format"]
        card = rebuilt(Card, content)
        network = VNet(card.network)
        network.load_state_dict(safetensors.torch.load(weights))
    return card, network
