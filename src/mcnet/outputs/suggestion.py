"""Which scans to outline next."""

from collections.abc import Sequence

import numpy as np

from mcnet.report.results import CaseResult

SUGGESTED = 5
_POOL = 3


def suggest(results: Sequence[CaseResult], count: int = SUGGESTED) -> list[str]:
    """From the least confident scans, those most unlike each other. A scan of another modality is no use here."""
    usable = [result for result in results if "intensity scale" not in result.unlike]
    pool = sorted(usable, key=lambda result: (result.confidence, result.name))[: _POOL * count]
    if not pool:
        return []
    looks = np.array([result.descriptor for result in pool])
    looks = looks / looks.std(0).clip(1e-6)
    picked = [0]
    while len(picked) < min(count, len(pool)):
        nearest = np.linalg.norm(looks[:, None] - looks[picked], axis=2).min(1)
        nearest[picked] = -1
        picked.append(int(nearest.argmax()))
    return [pool[index].name for index in picked]
