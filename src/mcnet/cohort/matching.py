"""Bringing masks from several tools to one set of values, by the names of their structures."""

from dataclasses import replace

import numpy as np

from mcnet.cohort.classes import Classes, default_name
from mcnet.cohort.labels import Labels
from mcnet.cohort.outlines import Outline
from mcnet.errors import listing, note
from mcnet.imaging import Mask, ReadOptions


class ClassesSoFar:
    """The classes that are known beforehand, and those of each mask that has been met.

    Attributes:
        names: By value.
    """

    def __init__(self, known: Classes | None) -> None:
        self.names = known.by_value if known else {}
        self._regions = known.regions if known else ()

    @property
    def classes(self) -> Classes:
        """As they now stand."""
        return replace(Classes.of(self.names), regions=self._regions)

    def values_of(self, source: object, mask: Mask) -> np.ndarray:
        """A mask in the shared values. `source` names it in a note."""
        return self._table(source, mask)[mask.values] if mask.names else self._bare(mask)

    def labels_of(self, source: object, outline: Outline, options: ReadOptions) -> Labels:
        """What a mask says of `classes`, once that has its classes too."""
        mask, own_slices = outline.mask, outline.own_slices
        if mask.names:
            table = self._table(source, mask)
            values = table[mask.values]
            own_slices = {int(table[value]): slices for value, slices in own_slices.items()}
        else:
            values = self._bare(mask)
        # A class that has no name is none that this mask could have named.
        nameless = tuple(
            name for value, name in self.names.items() if name == default_name(value) and mask.stated_names
        )
        shared = Mask(values, stated_names=mask.stated_names + nameless)
        return Labels.of(source, replace(outline, mask=shared, own_slices=own_slices), self.classes, options)

    def _bare(self, mask: Mask) -> np.ndarray:
        for value in np.unique(mask.values[mask.values > 0]).tolist():
            self.names.setdefault(value, default_name(value))
        return mask.values

    def _table(self, source: object, mask: Mask) -> np.ndarray:
        table = np.zeros(max(mask.names) + 1, np.uint16)
        for value, name in mask.names.items():
            classes = self.classes
            if index := classes.index(value, name):
                table[value] = classes.values[index - 1]
                continue
            table[value] = value
            if self.names.get(value, default_name(value)) != default_name(value):
                table[value] = max(self.names) + 1
                note(f"{source}: {name!r} is none of {listing(self.names.values())}, and is a class of its own.")
            self.names[int(table[value])] = name
        return table
