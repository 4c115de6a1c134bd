"""From a step's number to its batch."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from mcnet.cohort import Plan
from mcnet.inference.devices import own_random_state
from mcnet.methods import Batch, Clock, Method, Nets
from mcnet.networks import VNet
from mcnet.training.drafts import Drafts, segment, whole_scan_cost
from mcnet.training.patches import cut, source_box, upload, vary_intensity, vary_texture
from mcnet.training.placement import Placement, Placer
from mcnet.training.ranks import Ranks
from mcnet.training.recipe import Recipe
from mcnet.training.store import Store, sample_points

_SCOUTING_COST = 0.05
_CT_INTENSITY = 0.3
"""Hounsfield values carry meaning, so they are varied less."""

Reads = list[tuple[int, tuple[slice, ...]]]


class Loader:
    def __init__(self, store: Store, plan: Plan, recipe: Recipe, method: Method, seed: int, ranks: Ranks) -> None:
        self.store, self.plan, self.recipe, self.method, self.ranks = store, plan, recipe, method, ranks
        self.device = ranks.device
        unseen: list[list[np.ndarray]] = [[] for _ in store.cases[store.labelled :]]
        self.placer = Placer(plan, recipe, seed, store.shapes, store.foreground + unseen)
        self._streams = (range(store.labelled), range(store.labelled, len(store.cases)))
        strengths = [_CT_INTENSITY if channel.kind == "ct" else 1.0 for channel in plan.normalisation]
        self._strength = upload(strengths, self.device)
        self._drafts: Drafts | None = None
        self._extras: dict[int, Tensor | None] = {}
        self._reader = ThreadPoolExecutor(1)
        self._ahead: tuple[Reads, Future[list[Tensor]]] | None = None

    def close(self) -> None:
        self._reader.shutdown()

    def draft_with(self, teacher: VNet | None, start: int) -> None:
        """From step `start` on, unlabelled patches take this teacher's masks as their targets."""
        seed = self.placer.seed
        self._drafts = None if teacher is None else Drafts(self.store, self.plan, teacher, self.device, seed, start)

    def batch(self, nets: Nets, step: int, counts: tuple[int, int], clock: list[float]) -> Batch:
        placements = self._placements(step, counts)
        reads = self._reads(placements)
        blocks = self._ahead[1].result() if self._ahead and self._ahead[0] == reads else self._read(reads)
        if not self.store.resident:
            following = self._reads(self._placements(step + 1, counts))
            self._ahead = following, self._reader.submit(self._read, following)
        known = counts[0]
        if self._drafts:
            bare = zip(blocks[known:], reads[known:], strict=True)
            blocks, known = blocks[:known] + [self._drafts.onto(block, *read) for block, read in bare], len(blocks)
        if self.method.extras_every and step % self.method.extras_every == 0:
            self._extras.clear()
        extras = [
            maps[(slice(None), *box)] for scan, box in reads if (maps := self._scan_extras(nets, scan)) is not None
        ]
        images, labels, extra = cut(placements, [box for _, box in reads], blocks, extras, self.plan.patch, self.device)
        inside = (labels > 0).float()
        if self.recipe.texture:
            images = vary_texture(images, self._strength * self.recipe.texture, self.plan.slice_axis) * inside
        if self.recipe.intensity:
            images = vary_intensity(images, self._strength * self.recipe.intensity) * inside
        classes = torch.arange(1, nets.student.spec.classes + 1, device=self.device).view(-1, 1, 1, 1)
        return Batch(
            images.contiguous(memory_format=torch.channels_last_3d),
            (labels[:known].clamp(min=1) == classes).float(),
            torch.ones_like(inside) if self.recipe.crop == "paper" else inside,
            extra,
            Clock(*(value.clone() for value in upload(clock, self.device))),
        )

    def _placements(self, step: int, counts: tuple[int, int]) -> list[Placement]:
        turn = step * self.ranks.size + self.ranks.rank
        return [
            self._placement(scans, turn * count + number, step)
            for scans, count in zip(self._streams, counts, strict=True)
            for number in range(count)
        ]

    def _placement(self, scans: range, number: int, step: int) -> Placement:
        if self._drafts is None or scans is self._streams[0]:
            return self.placer.place(scans, number)
        scan = self._drafts.affordable(self.placer.scan(scans, number), step)
        return self.placer.place_in(scan, self._drafts.foreground(scan), scans, number)

    def _reads(self, placements: list[Placement]) -> Reads:
        return [(one.scan, source_box(one, self.plan.patch, self.store.shapes[one.scan])) for one in placements]

    def _read(self, reads: Reads) -> list[Tensor]:
        return [self.store.block(scan, box) for scan, box in reads]

    @torch.no_grad()
    def _scan_extras(self, nets: Nets, scan: int) -> Tensor | None:
        if type(self.method).scan_extras is Method.scan_extras:
            return None
        if scan not in self._extras:
            if not self.store.resident:
                self._extras.clear()
            # Whenever this happens to be computed, the step's own random draws stay the same.
            with own_random_state(self.device):
                self._extras[scan] = self.method.scan_extras(nets, self.store.block(scan)[:-1].to(self.device).float())
        return self._extras[scan]

    def scout(self, nets: Nets, step: int) -> None:
        """Now and then segment one unlabelled scan, so that its patches can favour the model's own foreground."""
        bare = self._streams[1]
        if self._drafts or not (self.plan.sparse and self.recipe.foreground_share and bare):
            return
        visit, wait = divmod(step + 1, math.ceil(whole_scan_cost(self.store, self.plan) / _SCOUTING_COST))
        if not wait:
            scan = bare[visit % len(bare)]
            indices = segment(self.store, scan, self.plan, nets.student.folded(), self.device)
            self.placer.foreground[scan] = sample_points(indices > 0)

    def state_dict(self) -> list[list[Tensor]]:
        scouted = self.placer.foreground[self.store.labelled :]
        return [[torch.from_numpy(points) for points in classes] for classes in scouted]

    def load_state_dict(self, state: list[list[Tensor]]) -> None:
        self.placer.foreground[self.store.labelled :] = [[points.numpy() for points in classes] for classes in state]
