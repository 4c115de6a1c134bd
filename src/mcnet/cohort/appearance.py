"""Recognising a scan that is unlike those a model learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcnet.imaging import Grid


def _traits(quantiles: np.ndarray, grid: Grid, absolute: Sequence[bool]) -> dict[str, np.ndarray]:
    """Each trait is scaled so that 1 is a difference too large to be chance."""
    # Scanners pad CT with values far below air, each with its own.
    quantiles = np.where(np.array(absolute)[:, None], quantiles.clip(-1024), quantiles)
    low, high = quantiles[:, :1], quantiles[:, -1:]
    return {
        # Only CT goes far below zero.
        "intensity scale": np.append(2.0 * (low < -50), quantiles[list(absolute)][:, [1, 3, 5]] / 400),
        "contrast": ((quantiles[:, 1:-1] - low) / np.maximum(high - low, 1e-12)).ravel() / 0.25,
        "field of view": np.log2(np.sort(grid.shape * grid.spacing)),
    }


@dataclass(frozen=True)
class Appearance:
    """The range of a few traits over the training scans."""

    absolute: tuple[bool, ...]
    """For each channel, whether its values have a fixed meaning, as in CT."""
    traits: tuple[str, ...]
    low: tuple[tuple[float, ...], ...]
    high: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, scans: Sequence[tuple[np.ndarray, Grid]], absolute: Sequence[bool]) -> Appearance:
        """From each training scan's intensity quantiles and grid."""
        found = [_traits(quantiles, grid, absolute) for quantiles, grid in scans]
        tables = [np.array([traits[name] for traits in found]) for name in found[0]]
        # Percentiles, so that one stray CT among the unlabelled scans does not make CT look usual.
        low, high = (
            tuple(tuple(np.percentile(table, share, 0, method="nearest").round(3).tolist()) for table in tables)
            for share in (10, 90)
        )
        return cls(tuple(absolute), tuple(found[0]), low, high)

    def differences(self, quantiles: np.ndarray, grid: Grid, same_unit: bool) -> list[str]:
        """The traits in which a scan lies far outside the range."""
        traits = _traits(quantiles, grid, self.absolute)
        return [
            name
            for name, low, high in zip(self.traits, self.low, self.high, strict=True)
            if np.maximum(low - traits[name], traits[name] - high).max() > 1 and (same_unit or name != "field of view")
        ]
