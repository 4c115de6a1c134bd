"""A trained model, and the way from a scan to its segmentation on the scan's own grid."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from mcnet.errors import Refusal, note
from mcnet.files import AnyPath
from mcnet.imaging import Volume, read_volume
from mcnet.imaging.resampling import resample_slabs
from mcnet.inference.card import Card, checksum, read_model
from mcnet.inference.devices import choose_device, has_fast_bfloat16, memory_budget, own_random_state
from mcnet.inference.review import UNLIKE, Confidence, class_flags
from mcnet.inference.uncertainty import answer_window, likeliest, with_dropout
from mcnet.inference.windows import Covering, Windows, auto_windows, averaged_slabs, paper_windows, with_shifted_pass
from mcnet.metrics.pieces import without_islands
from mcnet.networks import VNet


@dataclass(frozen=True)
class PredictOptions:
    """How to predict. The defaults are the model's own."""

    windows: Covering | None = None
    """auto takes as few large passes as memory allows, shifted repeats each one voxel further on, and paper takes the
    paper's overlapping patches. Default: as the recipe says."""
    decoder: Literal["A", "B", "C"] | None = None
    """Use this decoder alone."""
    uncertainty: Literal["decoders", "dropout"] = "decoders"
    """The decoders' disagreement (entropy, for one decoder), or the entropy of Monte Carlo dropout."""
    dropout_passes: int = 8
    """For Monte Carlo dropout."""
    postprocess: bool = True
    """Apply the clean-up recorded in the model."""
    probabilities: bool = False
    """Give the class probabilities too."""
    voxel_for_voxel: bool = False
    """Where only the model or only the scan has geometry, take the scan's array as it is."""
    memory_gb: float | None = None
    """Working memory for the windows. Default: 2, or a quarter of the GPU."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    mask: Volume
    """In the user's own label values."""
    uncertainty: Volume
    """From 0 to 1."""
    probabilities: Volume | None
    """(x, y, z, class), background first; on request."""
    voxels: dict[str, int]
    flags: dict[str, tuple[str, ...]]
    unlike: tuple[str, ...]
    """The traits in which the scan is unlike the training scans."""
    confidence: float
    """From 0 to 1, for ranking only; 0 for a scan unlike the training scans."""

    @property
    def volumes_ml(self) -> dict[str, float] | None:
        """By class name; None for a scan without geometry."""
        each = self.mask.grid.voxel_ml
        return None if each is None else {name: count * each for name, count in self.voxels.items()}


class Model:
    def __init__(self, card: Card, network: VNet, device: torch.device) -> None:
        self.card, self.network, self.device = card, network, device

    @cached_property
    def _folded(self) -> VNet:
        return self.network.folded().to(self.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @cached_property
    def checksum(self) -> str:
        return checksum(self.card, self.network)

    def predict(self, scan: Any, *, spacing: Sequence[float] | None = None, **options: Any) -> Segmentation:
        """Segment anything that `read_volume` takes. `options` are the fields of `PredictOptions`."""
        chosen = PredictOptions(**options)
        volume = read_volume(scan, spacing=spacing, channels=len(self.card.channels))
        self._check_geometry(volume, chosen)
        budget = memory_budget(self.device, chosen.memory_gb)
        while True:
            try:
                return self._segment(volume, chosen, budget)
            except torch.OutOfMemoryError:
                if budget < 2**26:
                    raise Refusal("The device has no memory left for one window. Use --device cpu.") from None
                budget /= 2
                note("Out of device memory; trying smaller windows.")

    def _check_geometry(self, scan: Volume, options: PredictOptions) -> None:
        if options.voxel_for_voxel or self.card.plan.shares_unit(scan.grid):
            return
        if scan.grid.measured:
            raise Refusal(
                "The model was trained on scans without geometry, and this scan has it. Train with --spacing, or give "
                "--voxel-for-voxel if the scan has the training scans' voxel size and axis order."
            )
        raise Refusal(
            "The model was trained in millimetres, and this scan stores no geometry. Give its --spacing, or "
            "--voxel-for-voxel if it already has the model's voxel size and axis order."
        )

    def _segment(self, scan: Volume, options: PredictOptions, budget: float) -> Segmentation:
        plan, classes, grid = self.card.plan, self.card.classes, scan.grid
        turn = plan.turn(grid)
        shape = turn.grid(grid).shape
        indices, doubt = np.empty(shape, np.uint8), np.empty(shape, np.float32)
        kept = np.empty((len(classes.values) + 1, *shape), np.float32) if options.probabilities else None
        confidence = Confidence(len(classes.values))
        slabs = self._slabs(scan, options, budget, confidence)
        # Dropout draws follow a fixed seed, and leave the caller's random state alone.
        with torch.inference_mode(), own_random_state(self.device):
            if options.uncertainty == "dropout":
                torch.manual_seed(0)
            for rows, slab in resample_slabs(slabs, plan.shape(grid), shape, torch):
                torch.from_numpy(indices[rows]).copy_(likeliest(slab[:-1]))
                # Finer steps than this mean nothing, and would make the saved map many times larger.
                torch.from_numpy(doubt[rows]).copy_(slab[-1].clip(0, 1).mul_(1024).round_().div_(1024))
                if kept is not None:
                    kept[:, rows] = slab[:-1].cpu().numpy()
        cleaned = without_islands(indices, self.card.testing.keep_largest if options.postprocess else ())
        unlike = plan.unlike(scan)
        flags = class_flags(cleaned, indices, grid, plan, classes)
        kept_share = int(np.count_nonzero(cleaned)) / max(int(np.count_nonzero(indices)), 1)
        return Segmentation(
            mask=Volume(turn.undo(classes.user_values(cleaned)), grid),
            uncertainty=Volume(turn.undo(doubt), grid),
            probabilities=None if kept is None else Volume(np.moveaxis(turn.undo(kept), 0, -1), grid),
            voxels={name: int(np.count_nonzero(cleaned == index)) for index, name in enumerate(classes.names, 1)},
            flags={name: (*raised, UNLIKE) if unlike else raised for name, raised in flags.items()},
            unlike=tuple(unlike),
            confidence=0.0 if unlike else confidence.value(kept_share),
        )

    def _slabs(self, scan: Volume, options: PredictOptions, budget: float, confidence: Confidence) -> Iterator[Tensor]:
        network, decoders = self._decoders(options)
        sampler = with_dropout(network) if options.uncertainty == "dropout" else None
        answer = partial(
            answer_window, network=network, decoders=decoders, sampler=sampler, passes=max(options.dropout_passes, 1)
        )
        if (options.windows or self.card.testing.windows) == "shifted":
            answer = partial(with_shifted_pass, answer=answer, spec=network.spec)
        # On a CPU float32 is fast enough, and gives the same mask on every machine.
        halved = self.device.type == "cuda" and has_fast_bfloat16(self.device)
        answer_quickly = torch.autocast(self.device.type, torch.bfloat16, halved)(answer)
        windows = self._windows(self.card.plan.shape(scan.grid), options, budget)
        image = torch.from_numpy(self.card.plan.prepare(scan))
        for slab in averaged_slabs(image, windows, answer_quickly, self.device):
            confidence.add(slab)
            yield slab

    def _decoders(self, options: PredictOptions) -> tuple[VNet, tuple[int, ...]]:
        if options.decoder is None:
            return self._folded, self.card.testing.decoders
        letters = "ABC"[: len(self.card.network.decoders)]
        if options.decoder not in tuple(letters):
            raise Refusal(f"--decoder {options.decoder}: this model has only {', '.join(letters)}.")
        alone = copy.deepcopy(self._folded)
        alone.decoders = nn.ModuleList([alone.decoders[letters.index(options.decoder)]])
        return alone, (0,)

    def _windows(self, shape: Sequence[int], options: PredictOptions, budget: float) -> Windows:
        card = self.card
        if (options.windows or card.testing.windows) != "paper":
            return auto_windows(shape, card.plan.patch, card.network, budget)
        windows = paper_windows(shape, card.plan.patch, card.testing.stride, card.network, budget)
        return windows if self.device.type == "cuda" else replace(windows, batch=1)


def load(folder: AnyPath, device: str | None = None) -> Model:
    """Open a model folder."""
    return Model(*read_model(Path(folder)), choose_device(device))
