"""From a step's number to its batch."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mcnet.cohort.labels import UNKNOWN
from mcnet.config.run_config import RunConfig
from mcnet.data.batch import Batch, Clock
from mcnet.data.cutting import Cutter, source_box
from mcnet.data.intensity import convolve_randomly, vary_intensity, vary_texture
from mcnet.data.pseudo_labels import PseudoLabels, segment, whole_scan_cost
from mcnet.data.sampler import Placement, Sampler
from mcnet.data.store import Box, ScanMaps, Store, sample_points
from mcnet.networks import VNet
from mcnet.runtime.devices import own_random_state, upload
from mcnet.runtime.ranks import Ranks

_FOREGROUND_SEARCH_COST = 0.05
"""The share of the time that may go into finding the foreground of unlabelled scans."""

Reads = list[tuple[int, Box]]


class Patches(NamedTuple):
    """A step's patches as they are cut from the scans. All later work is the same at every step."""

    images: Tensor
    labels: Tensor
    """The codes plus 1, so that 0 can mean padding."""
    known: Tensor
    extras: Tensor
    sampled: Tensor
    clock: Tensor


class Loader:
    """Makes each step's batch on the device.

    Args:
        store: The prepared scans.
        config: Decides sampling and augmentation.
        ranks: Each rank draws its own patches.
        extras: From a whole (channels, x, y, z) scan to further channels, if the method has any.
        pointwise: Whether the method can do with a sample of the voxels.

    Attributes:
        unlabelled_used: The unlabelled scans that a patch has come from.
    """

    def __init__(
        self,
        store: Store,
        config: RunConfig,
        ranks: Ranks,
        extras: Callable[[Tensor], Tensor] | None = None,
        pointwise: bool = False,
    ) -> None:
        self.store, self.config, self.ranks, self.device = store, config, ranks, ranks.device
        self.sampler = Sampler(config.plan, config.augmentation, config.seed, store.shapes)
        self.foreground = [sample_points(store.labels(scan).indices) for scan in store.labelled]
        self.foreground += [[] for _ in store.unlabelled]
        partial = set(store.partial.values())
        self._drawn = {scan: sample_points(store.labels(scan).codes != UNKNOWN) for scan in partial}
        self._has_strokes = store.cohort.drawing == "strokes"
        has_open_classes = not store.possible[:, config.spec.classes :].all()
        self._possible = torch.from_numpy(store.possible).to(self.device) if has_open_classes else None
        self.unlabelled_used: set[int] = set()
        self.pseudo_labels: PseudoLabels | None = None
        self._make_extras = extras
        self._samples_voxels = pointwise and config.augmentation.sample_voxels and max(config.spec.stem) > 1
        self.extras = ScanMaps(self._scan_extras, keep=store.resident)
        for_ct = config.augmentation.ct_intensity
        strengths = [for_ct if channel.kind == "ct" else 1.0 for channel in config.plan.normalisation]
        self._strength = upload(strengths, self.device)
        self._is_not_ct = upload([channel.kind != "ct" for channel in config.plan.normalisation], self.device)
        self._reader = ThreadPoolExecutor(1)
        self._ahead: tuple[Reads, Future[list[Tensor]]] | None = None

    def close(self) -> None:
        """End the thread that reads ahead."""
        self._reader.shutdown()

    def set_teacher(self, teacher: VNet | None, start: int, trusted_share: float = 1.0) -> None:
        """From step `start` on, unlabelled patches come with this network's pseudo labels."""
        self.pseudo_labels = None
        if teacher is not None:
            self.pseudo_labels = PseudoLabels(self.store, self.config, teacher, self.device, start, trusted_share)

    def cut(self, step: int, counts: tuple[int, int], clock: Sequence[float]) -> Patches:
        """One step's patches.

        Args:
            step: Its number, from which every draw follows.
            counts: Of labelled and of unlabelled patches.
            clock: The fields of a `Clock`.
        """
        placements = self.placements(step, counts)
        reads = self._reads(placements)
        self.unlabelled_used.update(scan for scan, _ in reads[counts[0] :])
        cutter = Cutter(placements, [box for _, box in reads], self.config.plan.patch, self.device)
        images = cutter.cut(self._images(reads, step, counts))
        sampled, parts = self._sampled_voxels(step, len(reads))
        labels = cutter.cut([self._mask(scan, box).short() + 1 for scan, box in reads], nearest=True, parts=parts)
        extras = images[:, :0]
        if self._make_extras:
            extras = cutter.cut([self.extras.block(scan, box) for scan, box in reads])
        known = self._known((labels - 1).clamp(min=0), [scan for scan, _ in reads])
        return Patches(images, labels, known.float(), extras, upload(sampled, self.device), upload(clock, self.device))

    def batch_of(self, patches: Patches, labelled: int) -> Batch:
        """Vary the grey values, and make the targets. The first `labelled` patches are of labelled scans."""
        labels = patches.labels
        inside = (labels > 0).float()
        classes = torch.arange(1, self.config.spec.classes + 1, device=self.device).view(-1, 1, 1, 1)
        with_masks = len(labels) if self.pseudo_labels else labelled
        one_hot = (labels[:with_masks].clamp(min=1) == classes).float()
        valid = torch.ones_like(inside) if self.config.augmentation.crop == "paper" else inside
        return Batch(
            images=self._varied(patches.images, inside).contiguous(memory_format=torch.channels_last_3d),
            targets=one_hot[:labelled],
            valid=valid,
            extras=patches.extras,
            clock=Clock(*(value.clone() for value in patches.clock)),
            pseudo_labels=one_hot[labelled:],
            sampled=patches.sampled.long(),
            dice=self.config.optimiser.dice,
            known=valid * patches.known,
        )

    def placements(self, step: int, counts: tuple[int, int]) -> list[Placement]:
        """Where one step's patches come from."""
        turn = step * self.ranks.size + self.ranks.rank
        placements = []
        for scans, count in zip((self.store.labelled, self.store.unlabelled), counts, strict=True):
            for number in range(turn * count, (turn + 1) * count):
                scan = self.sampler.scan(scans, number)
                foreground = self.foreground[scan]
                if self.pseudo_labels and scan in self.store.unlabelled:
                    scan = self.pseudo_labels.admitted(scan, step)
                    foreground = self.pseudo_labels.foreground(scan)
                # Strokes lie near the target. Only patches from elsewhere show a method the rest of the scan.
                drawn = [] if self._has_strokes and number % 4 == 2 else self._drawn.get(scan, [])
                placements.append(self.sampler.place(scan, foreground, scans, number, drawn))
        return placements

    def search_foreground(self, network: VNet, step: int) -> None:
        """Now and then segment one unlabelled scan, so that foreground sampling can work there too."""
        unlabelled = self.store.unlabelled
        if self.pseudo_labels or not (self.config.plan.sparse and self.config.augmentation.foreground_share):
            return
        visit, wait = divmod(step + 1, math.ceil(whole_scan_cost(self.store, self.config) / _FOREGROUND_SEARCH_COST))
        if not wait:
            scan = unlabelled[visit % len(unlabelled)]
            indices = segment(self.store.images.block(scan), self.config, network.folded(), self.device).indices
            self.foreground[scan] = sample_points(indices > 0)

    def state_dict(self) -> dict[str, Any]:
        """What cannot be derived from the step's number."""
        first = self.store.unlabelled.start
        return {
            "foreground": [list(map(torch.from_numpy, classes)) for classes in self.foreground[first:]],
            "unlabelled_used": sorted(scan - first for scan in self.unlabelled_used),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` returned."""
        first = self.store.unlabelled.start
        self.foreground[first:] = [[points.numpy() for points in classes] for classes in state["foreground"]]
        self.unlabelled_used = {first + number for number in state["unlabelled_used"]}

    def _known(self, codes: Tensor, scans: list[int]) -> Tensor:
        """`Batch.known`, from one channel of codes."""
        if self._possible is None:
            return codes != UNKNOWN
        patches = []
        for scan, patch in zip(scans, codes, strict=True):
            possible = self._possible[min(scan, len(self.store.labelled))]
            is_known = ~possible | (possible.sum(1, keepdim=True) == 1)
            patches.append(is_known.T[:, patch[0].long()])
        return torch.stack(patches)

    def _sampled_voxels(self, step: int, patches: int) -> tuple[list[int], list[Box]]:
        """Each patch takes another voxel of the stem's blocks, so that all get their turn in any few steps."""
        stem, numbers, parts = self.config.spec.stem, [], []
        for patch in range(patches if self._samples_voxels else 0):
            # An odd stride, so that labelled and unlabelled patches each visit every voxel.
            numbers.append((step * (patches | 1) + patch) % math.prod(stem))
            corner = np.unravel_index(numbers[-1], stem)
            parts.append(tuple(slice(int(first), None, side) for first, side in zip(corner, stem, strict=True)))
        return numbers, parts

    def _reads(self, placements: list[Placement]) -> Reads:
        patch = self.config.plan.patch
        return [(one.scan, source_box(one, patch, self.store.shapes[one.scan])) for one in placements]

    def _images(self, reads: Reads, step: int, counts: tuple[int, int]) -> list[Tensor]:
        """Scans on disk are read one step ahead."""

        def read(wanted: Reads) -> list[Tensor]:
            return [self.store.images.block(scan, box) for scan, box in wanted]

        blocks = self._ahead[1].result() if self._ahead and self._ahead[0] == reads else read(reads)
        if not self.store.resident:
            following = self._reads(self.placements(step + 1, counts))
            self._ahead = following, self._reader.submit(read, following)
        return blocks

    def _mask(self, scan: int, box: Box) -> Tensor:
        if scan in self.store.labelled:
            return self.store.masks.block(scan, box)
        if self.pseudo_labels:
            return self.pseudo_labels.masks.block(scan, box)
        return torch.zeros(1, *(side.stop - side.start for side in box), dtype=torch.uint8, device=self.device)

    def _varied(self, images: Tensor, inside: Tensor) -> Tensor:
        augmentation = self.config.augmentation
        if inside.shape[2:] != images.shape[2:]:
            inside = F.interpolate(inside, images.shape[2:])
        if augmentation.random_convolution:
            shares = self._is_not_ct * augmentation.random_convolution
            images = convolve_randomly(images, shares, self.config.plan.slice_axis) * inside
        if augmentation.texture:
            images = vary_texture(images, self._strength * augmentation.texture, self.config.plan.slice_axis) * inside
        if augmentation.intensity:
            images = vary_intensity(images, self._strength * augmentation.intensity) * inside
        return images

    @torch.no_grad()
    def _scan_extras(self, scan: int) -> Tensor:
        assert self._make_extras is not None
        # Whenever this happens to be computed, the step's own random draws stay the same.
        with own_random_state(self.device):
            return self._make_extras(self.store.images.block(scan).to(self.device).float())
