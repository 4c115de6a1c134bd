"""What a user can ask for, in small groups. Any of it may be left out. A field's docstring is its flag's help."""

from typing import Annotated, Literal, TypedDict

from annotated_types import Ge, Gt, Le, Lt

Count = Annotated[int, Ge(1)]
Seed = Annotated[int, Ge(0), Lt(2**63)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
BelowOne = Annotated[float, Ge(0), Lt(1)]
SlidingWindows = Literal["shifted", "auto", "paper"]
Postprocessing = Literal["planned", "none", "largest"]


class BudgetSettings(TypedDict, total=False):
    """Budget"""

    minutes: Positive
    """Train for this many minutes, with a network sized to fit."""
    steps: Count
    """Train for this many steps, in place of --minutes; nothing then depends on the clock. With neither, auto takes
    4,000 on a CPU and 12,000 on a GPU."""
    labelled_patches: Count
    """How many patches of a batch come from labelled scans."""
    unlabelled_patches: Count
    """How many patches of a batch come from unlabelled scans."""
    use_unlabelled: bool
    """With --no-use-unlabelled, the labelled scans stand in for the unlabelled ones, which gives any method's
    control."""


class NetworkSettings(TypedDict, total=False):
    """Plan and network"""

    network: Literal["planned", "paper"]
    """Take levels that suit the scans' spacing, or the paper's five levels on scans at their own resolution."""
    patch: tuple[Count, Count, Count]
    """Set the patch's size in voxels, along the plan's axes."""
    patch_voxels: Count
    """Plan the patch and the resolution for this many voxels. Default: 36,000 to a million, by device and budget."""
    target_spacing: tuple[Positive, Positive, Positive]
    """Resample the scans to this spacing, along the plan's axes."""
    keep_small_components: bool
    """Keep the spacing fine enough for small lesions beside large ones."""
    coarsen_for_context: bool
    """Take a coarser spacing where a patch would otherwise see only a sliver of the targets."""
    normalisation: Literal["robust", "z-score", "keep-standardised"]
    """Normalise a channel that is not CT and declares no scheme in this way. Default: robust, or keep-standardised
    for the paper's network."""
    width: Count
    """Give the finest level this many channels, doubled in each next one. Default: 8 to 16, by device and budget."""
    stem: bool
    """Fold the finest level into the channels of the next, which halves a step on a CPU."""
    light_decoders: bool
    """Give each level of a decoder one convolution, so that a second decoder costs little."""
    dropout: BelowOne
    """Drop this share of the deepest features, and of those before each head."""


class AugmentationSettings(TypedDict, total=False):
    """Sampling and augmentation"""

    crop: Literal["free", "paper"]
    """Cut patches anywhere and keep padding out of the losses, or take the paper's whole-voxel crops."""
    quarter_turns: bool
    """Apply the paper's random quarter turn and mirroring. Default under paper: unless a class keeps to one side."""
    flips: bool
    """Mirror left and right, where the plan finds that safe."""
    rotation: NonNegative
    """Rotate by up to this many degrees. Default under auto: 20, or 40 for thick slices, in their plane."""
    scaling: NonNegative
    """Change the size by up to this share. Default under auto: 0.25, or 0.4 for thick slices."""
    elastic: NonNegative
    """Deform elastically by up to this share of the patch's side."""
    texture: NonNegative
    """Set the strength of blurring, sharpening and a wavy curve of grey values."""
    intensity: NonNegative
    """Set the strength of gamma, bias field, contrast and noise."""
    ct_intensity: NonNegative
    """Multiply both strengths by this for CT."""
    random_convolution: Annotated[float, Ge(0), Le(1)]
    """Give this share of the patches another contrast, through a small random network; never CT. Default under auto:
    0.5 with one mask, 0.25 with two, else 0."""
    foreground_share: Annotated[float, Ge(0), Le(1)]
    """Place this share of the patches on the foreground, where the plan finds the target sparse.
    Default under auto: 0.5, or 0.75 with more than three classes."""
    sample_voxels: bool
    """Take the loss on one voxel of each of the stem's blocks, for the methods that allow it."""


class OptimiserSettings(TypedDict, total=False):
    """Loss and optimiser"""

    dice: Literal["present", "published"]
    """Give the usual supervised loss a linear Dice over the classes that a batch holds, or the published squared Dice
    over all."""
    optimiser: Literal["muon", "adamw", "sgd"]
    """Muon takes the hidden convolutions, at twice the rate, and leaves the rest to AdamW."""
    learning_rate: Positive
    """Set the learning rate at the top of the schedule."""
    momentum: BelowOne
    """Set the decay of the gradients' first moment."""
    weight_decay: NonNegative
    """Set the weight decay, which is decoupled except under SGD."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """Choose how the learning rate falls."""
    decay_share: Positive
    """The step schedule divides the rate by 10 after each such part of the run."""
    ramp_share: Positive
    """Consistency terms ramp up over this part of the run."""
    ramp_stairs: Count
    """The ramp rises in this many stairs."""
    averaging: BelowOne
    """An EMA of the weights with this decay becomes the model; 0 keeps the last step's."""


class TestingSettings(TypedDict, total=False):
    """How the model will predict"""

    windows: SlidingWindows
    """Choose the sliding windows; mcnet predict --help explains them."""
    window_stride: tuple[Count, Count, Count]
    """Set the stride of the paper's sliding windows."""
    postprocess: Postprocessing
    """From masks and pseudo labels, remove connected components that are both small and uncertain (planned), none, or
    all but each class's largest."""


class HardwareSettings(TypedDict, total=False):
    """Hardware"""

    precision: Literal["auto", "bfloat16", "float32"]
    """Auto takes mixed precision (bf16) where the hardware has it. Losses are always float32."""
    compile: bool
    """Use torch.compile. Default: for the paper's network on CUDA."""
    memory_gb: Positive
    """A prepared cohort larger than this stays on disk. Default: 2, or a quarter of the GPU."""


class Settings(
    BudgetSettings,
    NetworkSettings,
    AugmentationSettings,
    OptimiserSettings,
    TestingSettings,
    HardwareSettings,
    total=False,
):
    """How any method is trained and tested. A recipe fills the gaps."""


SETTING_GROUPS = (
    BudgetSettings,
    NetworkSettings,
    AugmentationSettings,
    OptimiserSettings,
    TestingSettings,
    HardwareSettings,
)
NO_BEARING_ON_RESULTS = ("compile", "memory_gb")


class ReadingSettings(TypedDict, total=False):
    """What the files cannot say"""

    spacing: tuple[Positive, Positive, Positive]
    """Give the millimetres of a voxel, in array order, for scans stored without geometry (HDF5)."""
    orientation: str
    """Say where each array axis points, such as RAS or LPS, for scans that do not store it."""
    series: str
    """Choose a DICOM series by its number, description or UID, where a folder holds several."""
    mask_grid: Literal["same", "cropped", "resample", "adopt"]
    """Say what to do with masks on another grid than their scan: place them as crops, resample them, or adopt the
    scan's geometry. Default: same, which refuses them."""
    label_map: tuple[str, ...]
    """Rewrite mask values, such as 255=1."""
    structures: tuple[str, ...]
    """Learn only these named structures; the others become background. Default: all."""
    priority: tuple[str, ...]
    """Where named structures overlap, the one earlier in this list wins."""
    empty_masks: Literal["refuse", "negative", "unlabelled"]
    """Say whether an all-zero mask is a true negative or stands for a scan not yet outlined. Default: refuse."""
    outlines: Literal["auto", "complete", "slices", "strokes"]
    """Say how much of each mask is drawn. Default: auto, which tells it from each mask."""
    missing_classes: Literal["absent", "not-drawn"]
    """Say what it means that a mask lacks a class. Default: absent for a label map, and not-drawn where masks name
    their structures and this one has no file or segment for it."""
    ignore_label: Count
    """Take this mask value for "not drawn". Default: the label that dataset.json calls ignore."""
    background_label: Count
    """Take this mask value for strokes on the background, and 0 for "not drawn"."""
    trust_masks: bool
    """Learn from a mask even if it disagrees with the others, or is a model's outline that nobody has changed."""


class PredictionSettings(TypedDict, total=False):
    """How to predict"""

    windows: SlidingWindows
    """Choose the sliding windows: auto takes as few and as large ones as memory allows, shifted repeats each one voxel
    further on, and paper takes the paper's overlapping patches. Default: the model's own."""
    decoder: Literal["A", "B", "C"]
    """Use this decoder alone."""
    uncertainty: Literal["decoders", "dropout"]
    """Map the decoders' disagreement (entropy, for one decoder), or the entropy of Monte Carlo dropout. Default:
    decoders."""
    dropout_passes: Count
    """Take this many passes for Monte Carlo dropout. Default: 8."""
    postprocess: bool
    """With --no-postprocess, keep every connected component."""
    probabilities: bool
    """Give the class probabilities too."""
    voxel_for_voxel: bool
    """Take the scan's array as it is, where only the model or only the scan has geometry."""
    memory_gb: Positive
    """Limit the sliding windows' working memory. Default: 2, or a quarter of the GPU."""


class TrainKeywords(Settings, ReadingSettings, total=False):
    """The keywords that `check`, `train` and `compare` share."""


class PredictKeywords(PredictionSettings, ReadingSettings, total=False):
    """The keywords of `predict`."""
