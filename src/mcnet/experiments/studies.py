"""The MC-Net paper's four tables: which runs each needs, and what the paper reports (Wu et al., MICCAI 2021)."""

from dataclasses import dataclass, field
from typing import Any

from mcnet.experiments.records import AS_TRAINED

Figures = tuple[float, float, float, float]
"""Dice and Jaccard in percent, HD95 and ASD in voxels."""


@dataclass(frozen=True)
class Row:
    """One method and variant of a table, in one view."""

    label: str
    method: str
    published: dict[int, Figures | None]
    """By number of labelled scans."""
    variant: dict[str, Any] = field(default_factory=dict)
    view: str = AS_TRAINED
    code: str | None = None
    """As in `Cell`."""
    control: bool = False
    """As in `Cell`."""


@dataclass(frozen=True)
class Study:
    """One table of the paper."""

    title: str
    benchmark: str
    recipe: str
    rows: tuple[Row, ...]
    with_cost: bool = False


_V_NET = Row(
    "V-Net",
    "supervised",
    {8: (79.99, 68.12, 21.11, 5.48), 16: (86.03, 76.06, 14.26, 3.51), 80: (91.14, 83.82, 5.75, 1.52)},
)
_MC_NET = Row("MC-Net", "mcnet", {8: (87.71, 78.31, 9.36, 2.18), 16: (90.34, 82.48, 6.00, 1.77)})
_TWINS = {"decoders": ["transposed", "transposed"]}
_NONE, _SPL = {"consistency": "none"}, {"consistency": "spl"}

_COMPARISON = (
    _V_NET,
    Row("DAP", "dap", {8: (81.89, 71.23, 15.81, 3.80), 16: (87.89, 78.72, 9.29, 2.74)}),
    Row("UA-MT", "ua-mt", {8: (84.25, 73.48, 13.84, 3.36), 16: (88.88, 80.21, 7.32, 2.26)}),
    Row("SASSNet", "sassnet", {8: (87.32, 77.72, 9.62, 2.55)}, {"adversarial_weight": 0.015}),
    Row("SASSNet", "sassnet", {16: (89.54, 81.24, 8.24, 2.20)}),
    Row("LG-ER-MT", "lg-er-mt", {8: (85.54, 75.12, 13.29, 3.77), 16: (89.62, 81.31, 7.16, 2.06)}),
    Row("DUWM", "duwm", {8: (85.91, 75.75, 12.67, 3.31), 16: (89.65, 81.35, 7.04, 2.03)}),
    Row("DTC", "dtc", {8: (86.57, 76.55, 14.47, 3.74), 16: (89.42, 80.98, 7.32, 2.10)}),
    _MC_NET,
)
_ABLATION = (
    Row("V2-Net", "mcnet", {8: (84.95, 74.27, 15.21, 4.56), 16: (88.14, 79.10, 14.22, 3.78)}, _TWINS | _NONE),
    Row("V2d-Net", "mcnet", {8: (85.79, 75.41, 14.45, 3.83), 16: (88.98, 80.36, 7.61, 2.25)}, _NONE),
    Row("V2-Net+sPL", "mcnet", {8: (86.61, 76.65, 13.39, 3.93), 16: (88.55, 79.64, 14.06, 3.58)}, _TWINS | _SPL),
    Row("V2d-Net+sPL", "mcnet", {8: (86.84, 76.97, 14.16, 4.05), 16: (90.15, 82.15, 6.20, 1.89)}, _SPL),
    Row("V2-Net+CPL", "mcnet", {8: (86.69, 76.74, 12.66, 3.20), 16: (89.66, 81.36, 11.14, 2.86)}, _TWINS),
    Row("V2d-Net+CPL", "mcnet", _MC_NET.published),
)
_DECODERS = (
    _V_NET,
    Row("Decoder A", "mcnet", {8: (87.43, 77.87, 11.18, 2.27), 16: (90.25, 82.32, 6.16, 1.95)}, view="decoder A"),
    Row("Decoder B", "mcnet", {8: (87.83, 78.49, 9.07, 2.27), 16: (90.27, 82.37, 6.04, 1.72)}, view="decoder B"),
    _MC_NET,
)
_PANCREAS = (
    Row(
        "V-Net",
        "supervised",
        {6: (55.06, 40.48, 32.80, 12.67), 12: (69.65, 55.19, 20.20, 6.31), 62: (83.02, 71.36, 5.18, 1.19)},
    ),
    Row("UA-MT", "ua-mt", {6: (68.70, 54.65, 13.89, 3.23), 12: (76.75, 63.77, 11.41, 2.79)}),
    Row("SASSNet", "sassnet", {6: (66.52, 52.23, 17.11, 2.25), 12: (77.11, 64.24, 8.93, 1.41)}),
    Row("DTC", "dtc", {6: (66.27, 52.07, 15.00, 4.44), 12: (78.27, 64.75, 8.36, 2.25)}),
    Row("MC-Net", "mcnet", {6: (68.94, 54.74, 16.28, 3.16), 12: (79.05, 65.83, 10.29, 2.72)}),
)
STUDIES = {
    1: Study("Table 1: comparison on LA", "la", "paper", _COMPARISON),
    2: Study("Table 2: ablation on LA", "la", "paper", _ABLATION),
    3: Study("Table 3: each decoder alone, on LA", "la", "paper", _DECODERS, with_cost=True),
    4: Study("Table 4: comparison on Pancreas-CT", "pancreas", "paper-pancreas", _PANCREAS),
}


def published(benchmark: str | None, recipe: str, row: Row, labelled: int) -> Figures | None:
    """The paper's figures for this very method, variant and view under an unchanged recipe, if it gives any."""
    rows = [
        one
        for study in STUDIES.values()
        if (study.benchmark, study.recipe) == (benchmark, recipe)
        for one in study.rows
    ]
    same = [one for one in rows if (one.method, one.variant, one.view) == (row.method, row.variant, row.view)]
    return next((one.published[labelled] for one in same if labelled in one.published), None)
