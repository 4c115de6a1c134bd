"""Cases and classes: who is in a cohort and what is outlined."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mcnet.errors import Refusal, listing
from mcnet.imaging import Grid, Mask, ReadOptions, Volume, read_mask, read_volume


@dataclass(frozen=True)
class Case:
    """One scan, with its mask if it has one."""

    name: str
    images: tuple[Path, ...]
    """One file or DICOM folder, or one for each channel."""
    mask: Path | None = None
    patient: str = ""
    held_out: bool = False
    series: str | None = None

    @property
    def role(self) -> str:
        """held out, labelled or unlabelled."""
        if self.held_out:
            return "held out"
        return "labelled" if self.mask else "unlabelled"

    def read(self, channels: int, options: ReadOptions) -> Volume:
        """The scan, which must have `channels` channels."""
        return read_volume(
            self.images,
            spacing=options.spacing,
            orientation=options.orientation,
            series=self.series or options.series,
            channels=channels,
        )

    def read_labels(self, classes: "Classes", grid: Grid, options: ReadOptions) -> np.ndarray:
        """The mask as class indices, on the scan's grid."""
        assert self.mask is not None
        return classes.to_indices(self.mask, read_mask(self.mask, grid, options))


@dataclass(frozen=True)
class Classes:
    """The foreground classes. The network's class k, from 1 on, has the user's value `values[k - 1]`."""

    values: tuple[int, ...]
    """In the user's masks."""
    names: tuple[str, ...]
    """In the same order."""

    @classmethod
    def of(cls, names: dict[int, str]) -> "Classes":
        """From names by mask value."""
        return cls(tuple(sorted(names)), tuple(names[value] for value in sorted(names)))

    @property
    def indices(self) -> range:
        """The network's numbers for the foreground classes."""
        return range(1, len(self.values) + 1)

    @property
    def by_value(self) -> dict[int, str]:
        """Names by mask value."""
        return dict(zip(self.values, self.names, strict=True))

    def index(self, value: int, name: str | None) -> int | None:
        """The class of a mask's value: by its name where the mask gives one, else by the value itself."""
        if name is None:
            return self.values.index(value) + 1 if value in self.values else None
        known = [plain_name(text) for text in self.names]
        return known.index(plain_name(name)) + 1 if plain_name(name) in known else None

    def to_indices(self, source: object, mask: Mask) -> np.ndarray:
        """A mask as class indices. `source` names it in a refusal."""
        counts = np.bincount(mask.values[mask.values > 0], minlength=1)
        table = np.zeros(len(counts), np.uint8)
        for value in np.flatnonzero(counts).tolist():
            table[value] = self.require(source, value, mask.names.get(value), int(counts[value]))
        return table[mask.values]

    def require(self, source: object, value: int, name: str | None, voxels: int) -> int:
        """As `index`, but a value that is no class is refused."""
        index = self.index(value, name)
        if index is None:
            known = listing(f"{text} = {number}" for number, text in self.by_value.items())
            what, fix = (
                (f"the value {value}", f"--label-map {value}=N") if name is None else (repr(name), "--structures")
            )
            raise Refusal(
                f"{source}: {voxels:,} voxels hold {what}, which is not among the classes ({known}). "
                f"Correct the mask, declare the class in dataset.json, or give {fix}."
            )
        return index

    def user_values(self, indices: np.ndarray) -> np.ndarray:
        """Class indices as the user's mask values."""
        if self.values == tuple(range(1, len(self.values) + 1)):
            return indices.astype(np.uint8, copy=False)
        return np.array([0, *self.values], np.min_scalar_type(max(self.values)))[indices]


def plain_name(name: str) -> str:
    """A class name as it is compared: without letter case or underscores."""
    return " ".join(name.casefold().replace("_", " ").split())


@dataclass
class Findings:
    """What a check has found so far, so that it can report everything at once."""

    problems: list[str] = field(default_factory=list)
    _noted: dict[str, list[str]] = field(default_factory=dict)

    def note(self, texts: Iterable[str], case: str | None = None) -> None:
        """Add remarks. One that many cases share is shown once."""
        for text in texts:
            self._noted.setdefault(text, []).extend([case] if case else [])

    @property
    def notes(self) -> list[str]:
        """Each remark, after the cases that it is about."""
        return [f"{listing(dict.fromkeys(cases), 3)}: {text}" if cases else text for text, cases in self._noted.items()]

    def refuse_problems(self) -> None:
        """Raise one refusal with all the problems, if there are any."""
        if len(self.problems) == 1:
            raise Refusal(self.problems[0])
        if self.problems:
            raise Refusal("\n- ".join([f"{len(self.problems)} problems:", *self.problems]))
