"""Layouts to cases, their checks, and the plan."""

from mcnet.cohort.cases import Case, Findings
from mcnet.cohort.classes import Classes
from mcnet.cohort.cohort import Cohort, ScanCache
from mcnet.cohort.normalisation import Normalisation
from mcnet.cohort.plan import Plan
from mcnet.cohort.planning import PlanRequest, make_plan
from mcnet.cohort.survey import survey

__all__ = [
    "Case", "Classes", "Cohort", "Findings", "Normalisation", "Plan", "PlanRequest", "ScanCache", "make_plan", "survey",
]  # fmt: skip
