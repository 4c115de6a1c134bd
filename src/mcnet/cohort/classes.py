"""What is outlined: the classes that a network tells apart, and the structures that are measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcnet.errors import Refusal, listing
from mcnet.imaging import Mask
from mcnet.imaging.masks import plain_name


def default_name(value: int) -> str:
    """What a class is called until the user names it."""
    return f"label {value}"


@dataclass(frozen=True)
class Classes:
    """The foreground classes. The network's class k, from 1 on, has the user's value `values[k - 1]`."""

    values: tuple[int, ...]
    """In the user's masks."""
    names: tuple[str, ...]
    """In the same order."""
    regions: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """nnU-Net's, each with its name and its values. Volumes and scores are then theirs."""

    @classmethod
    def of(cls, names: dict[int, str]) -> Classes:
        """From names by mask value."""
        return cls(tuple(sorted(names)), tuple(names[value] for value in sorted(names)))

    @classmethod
    def of_regions(cls, regions: dict[str, tuple[int, ...]]) -> Classes:
        """Each value is a class, named after the smallest region that holds it."""
        largest_first = tuple(sorted(regions.items(), key=lambda region: (-len(region[1]), region[1])))
        names: dict[int, str] = {}
        for name, values in largest_first:
            names |= {value: f"{name} ({value})" if len(values) > 1 else name for value in values}
        classes = cls.of(names)
        has_unions = any(len(values) > 1 for values in regions.values())
        return cls(classes.values, classes.names, largest_first) if has_unions else classes

    @property
    def indices(self) -> range:
        """The network's numbers for the foreground classes."""
        return range(1, len(self.values) + 1)

    @property
    def by_value(self) -> dict[int, str]:
        """Names by mask value."""
        return dict(zip(self.values, self.names, strict=True))

    @property
    def measured_values(self) -> dict[str, tuple[int, ...]]:
        """What gets a volume and a score, with its mask values: the regions, or else each class."""
        return dict(self.regions) or {name: (value,) for value, name in self.by_value.items()}

    @property
    def measured(self) -> dict[str, tuple[int, ...]]:
        """The same, with class indices."""
        indices = dict(zip(self.values, self.indices, strict=True))
        return {name: tuple(indices[value] for value in values) for name, values in self.measured_values.items()}

    @cached_property
    def _indices(self) -> dict[int | str, int]:
        """By value, by name, and by default name."""
        found: dict[int | str, int] = {}
        for index, value in enumerate(self.values, 1):
            found[value] = found[default_name(value)] = index
        return found | {plain_name(name): index for index, name in enumerate(self.names, 1)}

    def index(self, value: int, name: str | None) -> int | None:
        """The class of a mask's value: by its name where the mask gives one, else by the value itself."""
        return self._indices.get(value if name is None else plain_name(name))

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


def among(indices: np.ndarray, wanted: tuple[int, ...]) -> np.ndarray:
    """Where a mask has any of a few values."""
    found = indices == wanted[0]
    for index in wanted[1:]:
        found |= indices == index
    return found
