"""A trained model, and the way from a scan to its segmentation on the scan's own grid."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from mcnet.cohort.classes import among
from mcnet.cohort.labels import Labels
from mcnet.cohort.sides import named_for_a_side
from mcnet.config.resolving import EarlierModel
from mcnet.config.settings import Positive, PredictionSettings, SlidingWindows
from mcnet.errors import Refusal, note
from mcnet.imaging import Grid, Volume, read_volume
from mcnet.imaging.warping import straight_grid, warped
from mcnet.inference.card import Card, read_model
from mcnet.inference.enlarging import labelled_slabs
from mcnet.inference.postprocessing import counted, postprocess
from mcnet.inference.review import Confidence, class_flags, scan_flags
from mcnet.inference.segmentation import Segmentation
from mcnet.inference.sliding_windows import Windows, auto_windows, averaged_slabs, paper_windows, with_shifted_pass
from mcnet.inference.uncertainty import predict_window, with_dropout
from mcnet.networks import VNet
from mcnet.runtime.devices import GIB, choose_device, describe, has_fast_bfloat16, own_random_state
from mcnet.storage.files import AnyPath
from mcnet.validation import checked, validated

_LEAST_BUDGET = 2**26


@dataclass(frozen=True)
class PredictOptions:
    """`PredictionSettings` with its defaults. None stands for the model's or the device's own."""

    windows: SlidingWindows | None = None
    decoder: Literal["A", "B", "C"] | None = None
    uncertainty: Literal["decoders", "dropout"] = "decoders"
    dropout_passes: int = 8
    postprocess: bool = True
    probabilities: bool = False
    voxel_for_voxel: bool = False
    memory_gb: float | None = None


@dataclass(eq=False, repr=False)
class Model:
    """A trained model, as `load` and `train` return it."""

    card: Card
    """The content of model.json."""
    network: VNet
    """The torch module."""
    checksum: str
    """Of all that decides a prediction."""
    device: torch.device
    """Where it predicts."""
    failures: dict[str, str] = field(default_factory=dict)
    """After `train`: each output that could not be made, with its cause. `resume=True` makes them."""
    folder: Path | None = None
    """Where it was loaded from."""

    @cached_property
    def _folded(self) -> VNet:
        return self.network.folded().to(self.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @checked()
    def predict(
        self,
        scan: Any,
        *,
        affine: Any = None,
        spacing: tuple[Positive, Positive, Positive] | None = None,
        orientation: str | None = None,
        **options: Unpack[PredictionSettings],
    ) -> Segmentation:
        """Segment one scan.

        Args:
            scan: Anything that `read_volume` takes.
            affine: For an array: the 4x4 matrix from a voxel's index to RAS millimetres. A model that was trained on
                oriented scans needs it, or `spacing` and `orientation`.
            spacing: Millimetres in array order, for a scan without geometry.
            orientation: Where each array axis points, such as "LPS", for a scan that does not say.
            **options: The prediction settings.
        """
        channels = len(self.card.channels)
        volume = read_volume(scan, affine=affine, spacing=spacing, orientation=orientation, channels=channels)
        return self.segment(volume, PredictOptions(**options))

    def segment(self, scan: Volume, options: PredictOptions, drawn: Labels | None = None) -> Segmentation:
        """As `predict`, for a scan and options that are already checked. The mask keeps all that `drawn` says."""
        if not options.voxel_for_voxel:
            self._check_geometry(scan.grid)
        budget = GIB * (options.memory_gb or describe(self.device).memory_gb)
        while True:
            try:
                return self._segment(scan, options, budget, drawn)
            except torch.OutOfMemoryError:
                if budget < _LEAST_BUDGET:
                    raise Refusal("The device has no memory left for one window. Use --device cpu.") from None
                budget /= 2
                note("Out of device memory; trying smaller windows.")

    def as_start(self) -> EarlierModel:
        """What a run that starts from this model takes over."""
        card = self.card
        return EarlierModel(card.plan, card.network, card.classes, card.training.get("settings", {}))

    def _check_geometry(self, grid: Grid) -> None:
        trained_on = self.card.plan.geometry
        if trained_on == "none" and grid.measured:
            raise Refusal(
                "The model was trained on scans without geometry, and this scan has it. Train with --spacing, or give "
                "--voxel-for-voxel if the scan has the training scans' voxel size and axis order."
            )
        if trained_on == "spacing" and not grid.measured:
            raise Refusal(
                "The model was trained in millimetres, and this scan stores no geometry. Give its --spacing, or "
                "--voxel-for-voxel if it already has the model's voxel size and axis order."
            )
        if trained_on != "world" or grid.geometry == "world":
            return
        if not (grid.from_header and grid.measured):
            raise Refusal(
                "The model was trained on oriented scans, and this one does not say which way its axes point. For an "
                "array, give its affine, as in predict(voxels, affine=scan.affine). Otherwise give --spacing and "
                "--orientation, or --voxel-for-voxel if it already has the model's voxel size and axis order."
            )
        if named_for_a_side(self.card.classes):
            raise Refusal(
                "The scan's orientation is unknown, but classes are named left or right. Export it with its "
                "orientation, or give --orientation."
            )

    def _segment(self, scan: Volume, options: PredictOptions, budget: float, drawn: Labels | None) -> Segmentation:
        plan, classes, grid = self.card.plan, self.card.classes, scan.grid
        straight = straight_grid(grid)
        reorientation = plan.reorientation(straight)
        shape = reorientation.grid(straight).shape
        indices, certainty = np.empty(shape, np.uint8), np.empty(shape, np.uint8)
        uncertainty = np.empty(shape, np.float32)
        probabilities = np.empty((len(classes.values) + 1, *shape), np.float32) if options.probabilities else None
        confidence = Confidence(len(classes.values))
        slabs = self._slabs(scan, options, budget, confidence)
        # Dropout draws follow a fixed seed, and leave the caller's random state alone.
        with torch.inference_mode(), own_random_state(self.device):
            if options.uncertainty == "dropout":
                torch.manual_seed(0)
            for slab in labelled_slabs(slabs, plan.shape(grid), shape, self.device, options.probabilities):
                torch.from_numpy(indices[slab.rows]).copy_(slab.indices)
                torch.from_numpy(certainty[slab.rows]).copy_(slab.certainty)
                # Finer steps than this mean nothing, and would make the saved map many times larger.
                torch.from_numpy(uncertainty[slab.rows]).copy_(
                    slab.uncertainty.clip(0, 1).mul_(1024).round_().div_(1024)
                )
                if probabilities is not None and slab.probabilities is not None:
                    torch.from_numpy(probabilities[:, slab.rows]).copy_(slab.probabilities)

        if straight is not grid:

            def on_own_grid(voxels: np.ndarray) -> np.ndarray:
                return np.ascontiguousarray(reorientation.apply(warped(reorientation.undo(voxels), straight, grid)))

            indices, certainty, uncertainty = on_own_grid(indices), on_own_grid(certainty), on_own_grid(uncertainty)
            probabilities = None if probabilities is None else np.stack(list(map(on_own_grid, probabilities)))
        smallest = np.zeros(len(classes.values))
        if plan.smallest_components and plan.shares_unit(grid):
            smallest = np.divide(plan.smallest_components, grid.voxel_size)
        rule = self.card.testing.postprocess if options.postprocess else "none"
        by_class = postprocess(indices, certainty, rule, smallest.tolist())
        if drawn is not None:
            Labels(reorientation.apply(drawn.codes), drawn.possible).impose(indices)
        found = {}
        for name, members in classes.measured.items():
            found[name] = by_class[members[0] - 1]
            if len(members) > 1 or drawn is not None:
                found[name] = counted(among(indices, members), [by_class[index - 1] for index in members])
        unlike = plan.unlike(scan)
        shared_flags = scan_flags(grid, plan, unlike)
        flags = {
            name: own | shared_flags
            for name, own in class_flags(indices, classes, found, confidence.stability, grid, plan).items()
        }
        return Segmentation(
            mask=Volume(reorientation.undo(classes.user_values(indices)), grid, by_model=True),
            uncertainty=Volume(reorientation.undo(uncertainty), grid),
            probabilities=(
                None if probabilities is None else Volume(np.moveaxis(reorientation.undo(probabilities), 0, -1), grid)
            ),
            classes=classes,
            voxels={name: one.voxels for name, one in found.items()},
            removed_voxels={name: one.removed_voxels for name, one in found.items()},
            flags={name: tuple(raised) for name, raised in flags.items()},
            flag_details={name: raised for name, raised in flags.items() if raised},
            unlike=tuple(unlike),
            confidence=0.0 if unlike else confidence.value(by_class),
        )

    def _slabs(self, scan: Volume, options: PredictOptions, budget: float, confidence: Confidence) -> Iterator[Tensor]:
        network, decoders = self._decoders(options)
        sampler = with_dropout(network) if options.uncertainty == "dropout" else None
        predict = partial(
            predict_window, network=network, decoders=decoders, sampler=sampler, passes=options.dropout_passes
        )
        kind = options.windows or self.card.testing.windows
        if kind == "shifted":
            predict = partial(with_shifted_pass, predict=predict, spec=network.spec)
        # On a CPU float32 is fast enough, and gives the same mask on every machine.
        mixed_precision = self.device.type == "cuda" and has_fast_bfloat16(self.device)
        predict_quickly = torch.autocast(self.device.type, torch.bfloat16, mixed_precision)(predict)
        windows = self._windows(kind, self.card.plan.shape(scan.grid), budget)
        image = torch.from_numpy(self.card.plan.prepare(scan))
        for slab in averaged_slabs(image, windows, predict_quickly, self.device):
            confidence.add(slab)
            yield slab

    def _decoders(self, options: PredictOptions) -> tuple[VNet, tuple[int, ...]]:
        if options.decoder is None:
            return self._folded, self.card.testing.decoders
        letters = "ABC"[: len(self.card.network.decoders)]
        if options.decoder not in letters:
            raise Refusal(f"--decoder {options.decoder}: this model has only {', '.join(letters)}.")
        alone = copy.deepcopy(self._folded)
        alone.decoders = nn.ModuleList([alone.decoders[letters.index(options.decoder)]])
        return alone, (0,)

    def _windows(self, kind: SlidingWindows, shape: Sequence[int], budget: float) -> Windows:
        card = self.card
        if kind != "paper":
            return auto_windows(shape, card.plan.patch, card.network, budget)
        windows = paper_windows(shape, card.plan.patch, card.testing.stride, card.network, budget)
        return windows if self.device.type == "cuda" else replace(windows, batch=1)


def load(folder: AnyPath, device: str | None = None) -> Model:
    """Open a model folder.

    Args:
        folder: What `train` wrote. It needs only model.json and model.safetensors.
        device: cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu.
    """
    validated("folder", AnyPath, folder)
    return Model(
        *read_model(Path(folder)),
        choose_device(validated("device", str | None, device)),
        folder=Path(folder).absolute(),
    )
