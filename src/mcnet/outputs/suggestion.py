"""What a model's masks of a cohort say about outlining more: whether to, and which scans."""

from collections.abc import Sequence

from mcnet.cohort.selection import representatives
from mcnet.imaging import Volume
from mcnet.report.results import CaseResult
from mcnet.report.views import View

SUGGESTED = 5
_UNSTABLE = 0.7
"""A confidence. An empty class counts as 0 in it."""
_FAILED_SHARE = 0.25
_FLAGGED_SHARE = 0.5
"""Of all structures in all masks. Chosen on development cases."""
_FEWEST_FLAGGED_SCANS = 3


def outlined_descriptor(scan: Volume, mask: Volume) -> tuple[float, ...]:
    """A `CaseResult.descriptor` from the user's own mask."""
    return View.of(scan, [Volume(mask.voxels > 0, mask.grid)]).descriptor()


def next_to_outline(
    results: Sequence[CaseResult], outlined: Sequence[tuple[float, ...]], count: int = SUGGESTED
) -> list[str]:
    """The scans that stand best for those that the model is unsure of, given the descriptors of the outlined ones."""
    # A scan of another modality is no use here.
    usable = sorted((one for one in results if "intensity scale" not in one.unlike), key=lambda one: one.name)
    need = [(1 - one.confidence) ** 2 for one in usable]
    chosen = representatives([[one.descriptor] for one in usable], [[one] for one in outlined], count, need)
    return [usable[number].name for number in chosen]


def signs_of_failure(results: Sequence[CaseResult]) -> str:
    """A sentence, if many masks are empty, unstable or flagged. Scans unlike the training data have their own flag."""
    usual = [one for one in results if not one.unlike]
    unstable = sum(one.confidence < _UNSTABLE for one in usual)
    if unstable and unstable >= _FAILED_SHARE * len(usual):
        return (
            f"The model has not learned this cohort well: {unstable} of its {len(usual)} masks are empty or unstable."
        )
    # Self-training on an untypical scan ends sure of itself, with masks that are unlike that scan's.
    flagged = [bool(flags) for one in usual for flags in one.flags.values()]
    flagged_scans = sum(bool(one.raised) for one in usual)
    if flagged_scans >= _FEWEST_FLAGGED_SCANS and sum(flagged) >= _FLAGGED_SHARE * len(flagged):
        return (
            f"What is outlined does not stand for this cohort: {sum(flagged)} of the {len(flagged)} structures in the "
            "model's masks are flagged."
        )
    return ""
