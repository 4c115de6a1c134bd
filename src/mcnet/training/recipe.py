"""How any method is trained and tested."""

import math
from dataclasses import dataclass, fields, replace
from typing import Literal

import torch

from mcnet.cohort import Plan, PlanRequest
from mcnet.inference.card import Testing
from mcnet.inference.windows import Covering
from mcnet.methods import Optimiser
from mcnet.networks import NetworkSpec, Triple
from mcnet.training.sizing import Size, size_for, steps_in

_MAY_BE_ZERO = ("dropout", "rotation", "scaling", "intensity", "foreground_share", "momentum", "weight_decay",
                "averaging", "elastic", "texture")  # fmt: skip
_BELOW_ONE = ("dropout", "momentum", "averaging")


@dataclass(frozen=True)
class Recipe:
    """The defaults are the `auto` recipe; a setting of None is planned from the data and the device."""

    steps: int | None = None
    """Training steps; nothing then depends on the clock. Default for auto: 4,000 on a CPU, 12,000 on a GPU."""
    minutes: float | None = None
    """Time in the training loop, compilation included, in place of --steps."""
    labelled_patches: int = 2
    """In a batch."""
    unlabelled_patches: int = 2
    """In a batch."""

    network: Literal["planned", "paper"] = "planned"
    """Levels that suit the scans' spacing, or the paper's five levels on scans at their own resolution."""
    patch: Triple | None = None
    """In voxels, along the plan's axes."""
    patch_voxels: int | None = None
    """The size from which patch and resolution are planned. Default: 36,000 to a million, by device and --minutes."""
    target_spacing: tuple[float, float, float] | None = None
    """What scans are resampled to, along the plan's axes."""
    width: int | None = None
    """Channels of the finest level, doubled in each next one. Default: 8 to 16, by device and --minutes."""
    stem: bool = True
    """Fold the finest level into the channels of the next, which halves a step on a CPU."""
    light_decoders: bool = True
    """Give each level of a decoder one convolution, so that a second decoder costs little."""
    dropout: float = 0.0
    """On the deepest features and before each head."""

    crop: Literal["free", "paper"] = "free"
    """Patches anywhere, with padding kept out of the losses; or the paper's whole-voxel crops, padding included."""
    quarter_turns: bool = False
    """The paper's random quarter turn and mirroring."""
    flips: bool = True
    """Mirror the axes that the plan finds safe."""
    rotation: float | None = None
    """The largest rotation, in degrees. Default: 20, or 40 for thick slices, which turn only in their plane."""
    scaling: float | None = None
    """The largest change of size. Default: 0.25, or 0.4 for thick slices."""
    elastic: float = 0.05
    """The size of a smooth random bending, as a share of the patch's side."""
    texture: float = 1.0
    """The strength of blurring, sharpening and a wavy curve of grey values."""
    intensity: float = 1.0
    """The strength of gamma, bias field, contrast and noise."""
    foreground_share: float = 0.5
    """The share of patches placed on the foreground, where the plan finds the target sparse."""

    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    """Muon takes the hidden convolutions, at twice the rate, and leaves the rest to AdamW."""
    learning_rate: float = 0.01
    momentum: float = 0.9
    weight_decay: float = 0.03
    schedule: Literal["cosine", "step", "poly", "constant"] = "cosine"
    decay_share: float = 2500 / 6000
    """The step schedule divides the rate by 10 after each such part of the run."""
    ramp_share: float = 1.0
    """The part of the run over which consistency terms ramp up."""
    ramp_stairs: int = 40
    averaging: float = 0.99
    """The decay of the running average of weights that becomes the model; 0 keeps the last step's."""

    windows: Covering = "shifted"
    """How the model covers a scan; see mcnet predict."""
    window_stride: Triple = (18, 18, 4)
    """Of the paper's windows."""
    postprocess: Literal["planned", "none", "largest"] = "planned"
    """Keep the largest piece: where every labelled mask has one piece, never, or for every class."""

    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of the network; losses are always float32. Auto takes bfloat16 where the hardware has it."""
    compile: bool | None = None
    """Use torch.compile. Default: for the paper's network on CUDA."""
    memory_gb: float | None = None
    """A prepared cohort larger than this stays on disk. Default: 2, or a quarter of the GPU."""

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise ValueError("give steps or minutes, not both")
        for name, setting in ((field.name, getattr(self, field.name)) for field in fields(self)):
            for value in setting if isinstance(setting, tuple) else [setting]:
                if isinstance(value, int | float) and not isinstance(value, bool):
                    high = 1 if name in _BELOW_ONE else math.inf
                    if not (0 < value < high or (value == 0 and name in _MAY_BE_ZERO)):
                        raise ValueError(f"{name} must lie between 0 and {high}, not at {value}")

    def on(self, device: torch.device, size: Size | None = None) -> "Recipe":
        """With what depends on the device and the budget filled in."""
        size = size or size_for(self.minutes, device)
        return replace(
            self,
            steps=self.steps or (None if self.minutes else 4000 if device.type == "cpu" else 12000),
            patch_voxels=self.patch_voxels or size.patch_voxels,
            width=self.width or size.width,
            compile=device.type == "cuda" and self.network == "paper" if self.compile is None else self.compile,
        )

    def likely_steps(self, device: torch.device) -> int:
        assert self.patch_voxels and self.width
        voxels = math.prod(self.patch) if self.patch else self.patch_voxels
        batch = voxels * (self.labelled_patches + self.unlabelled_patches)
        return self.steps or steps_in(self.minutes or 0, device, batch, self.width)

    def warps(self, plan: Plan) -> tuple[float, float]:
        """The largest rotation and scaling."""
        rotation, scaling = (20.0, 0.25) if plan.slice_axis is None else (40.0, 0.4)
        return rotation if self.rotation is None else self.rotation, scaling if self.scaling is None else self.scaling

    def plan_request(self) -> PlanRequest:
        assert self.patch_voxels
        return PlanRequest(self.patch_voxels, self.patch, self.target_spacing, as_published=self.network == "paper")

    def network_spec(self, plan: Plan, classes: int) -> NetworkSpec:
        assert self.width is not None
        published, first = self.network == "paper", int(self.stem)
        levels = range(first, len(plan.kernels))
        return NetworkSpec(
            channels=len(plan.normalisation),
            classes=classes + 1,
            widths=tuple(self.width * (2**level if published else min(2**level, 8)) for level in levels),
            depths=tuple(min(level + 1, 3 if published else 2) for level in levels),
            kernels=plan.kernels[first:],
            strides=plan.strides[first:],
            stem=plan.strides[0] if first else (1, 1, 1),
            dropout=self.dropout,
            paper_upsampling=published,
            light_decoders=self.light_decoders,
        )

    def testing(self, plan: Plan, spec: NetworkSpec, decoders: tuple[int, ...] | None) -> Testing:
        keep_largest = {"planned": plan.one_piece, "none": (), "largest": tuple(range(1, spec.classes))}
        tested = decoders or tuple(range(len(spec.decoders)))
        return Testing(self.windows, self.window_stride, tested, keep_largest[self.postprocess])

    def optimiser_settings(self) -> Optimiser:
        return Optimiser(self.optimiser, self.learning_rate, self.momentum, weight_decay=self.weight_decay)


PAPER = Recipe(
    steps=6000,
    labelled_patches=2,
    unlabelled_patches=2,
    network="paper",
    patch=(112, 112, 80),
    width=16,
    stem=False,
    light_decoders=False,
    dropout=0.5,
    crop="paper",
    quarter_turns=True,
    flips=False,
    rotation=0.0,
    scaling=0.0,
    elastic=0.0,
    texture=0.0,
    intensity=0.0,
    foreground_share=0.0,
    optimiser="sgd",
    learning_rate=0.01,
    weight_decay=1e-4,
    schedule="step",
    averaging=0.0,
    windows="paper",
    postprocess="none",
)
FIRST_AUTO = "auto-0.1"
"""What `auto` was in release 0.1, whose runs and records go on under it."""
RECIPES = {
    "auto": Recipe(),
    FIRST_AUTO: Recipe(
        unlabelled_patches=1,
        light_decoders=False,
        rotation=20.0,
        scaling=0.25,
        elastic=0.0,
        texture=0.0,
        optimiser="adamw",
        learning_rate=5e-3,
        weight_decay=0.01,
        windows="auto",
    ),
    "paper": PAPER,
    "paper-pancreas": replace(PAPER, patch=(96, 96, 96), window_stride=(16, 16, 16), quarter_turns=False),
    "authors": PAPER,
}


def first_auto_size(device_type: str | None) -> Size:
    return Size(0, 72_000, 8) if device_type == "cpu" else Size(0, 1_000_000, 16)
