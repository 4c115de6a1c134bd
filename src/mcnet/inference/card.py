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
from mcnet.config.network_spec import NetworkSpec, Triple
from mcnet.config.settings import Postprocessing, SlidingWindows
from mcnet.errors import Refusal, reading
from mcnet.networks import VNet
from mcnet.storage.files import read_json, write_bytes, write_json
from mcnet.storage.formats import FORMAT, require_known_format, upgraded
from mcnet.validation import rebuilt

CARD, WEIGHTS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class Testing:
    """How the model predicts unless told otherwise."""

    windows: SlidingWindows
    stride: Triple
    """Of the paper's sliding windows."""
    decoders: tuple[int, ...]
    """Those whose mean is the prediction."""
    postprocess: Postprocessing


def _versions() -> dict[str, str]:
    return {"mcnet": __version__, "torch": str(torch.__version__)}


@dataclass(frozen=True)
class Card:
    """The content of model.json."""

    plan: Plan
    """How a scan becomes the network's input; `plan.prepare(scan)` does it."""
    classes: Classes
    """The foreground classes' `values` and `names`."""
    channels: tuple[str, ...]
    """Each channel's name."""
    network: NetworkSpec
    """What the V-Net is rebuilt from."""
    testing: Testing
    """The sliding windows, the tested decoders and the post-processing."""
    training: dict[str, Any]
    """Settings and counts, for the record. No case names and no paths."""
    versions: dict[str, str] = field(default_factory=_versions)
    """Of mcnet and torch."""


def _sha256(content: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + weights).hexdigest()


def _checksum(stored: dict[str, Any], weights: bytes) -> str:
    """Of all that decides a prediction. It is taken before any upgrade, so it never changes for a stored model."""
    return _sha256({"plan": stored["plan"], "testing": stored["testing"]}, weights)


def write_model(folder: Path, card: Card, network: VNet) -> None:
    """model.json comes last, so a folder that has one is complete."""
    tensors = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    content = {"format": FORMAT, **asdict(card)}
    write_bytes(folder / WEIGHTS, weights)
    write_json(folder / CARD, content | {"sha256": _sha256(content, weights)})


def read_model(folder: Path) -> tuple[Card, VNet, str]:
    """A model folder's card, its network on the CPU, and a checksum of all that decides a prediction."""
    if not (folder / CARD).is_file():
        raise Refusal(
            f"{folder}: has no {CARD}, so it is not a finished model. Give the folder that train wrote, finish the "
            "run with --resume, or convert the authors' checkpoint with mcnet import."
        )
    content = read_json(folder / CARD)
    with reading(folder / CARD, "a model description"):
        require_known_format(content, folder / CARD)
        stated = content.pop("sha256")
    with reading(folder / WEIGHTS, "model weights"):
        weights = (folder / WEIGHTS).read_bytes()
    if stated != _sha256(content, weights):
        raise Refusal(f"{folder}: {CARD} or {WEIGHTS} is damaged or was edited. Copy both files again.")
    with reading(folder / CARD, "a model description"), torch.random.fork_rng([]):
        checksum = _checksum(content, weights)
        card = rebuilt(Card, upgraded("model", content, folder / CARD))
        network = VNet(card.network)
        network.load_state_dict(safetensors.torch.load(weights))
    return card, network, checksum
