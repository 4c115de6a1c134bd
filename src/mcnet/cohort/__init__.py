"""Layouts to cases, their checks, and the plan."""

from mcnet.cohort.cases import Case, Classes, Findings
from mcnet.cohort.plan import Normalisation, Plan
from mcnet.cohort.planning import PlanRequest, make_plan
from mcnet.cohort.survey import Cohort, survey

__all__ = ["Case", "Classes", "Cohort", "Findings", "Normalisation", "Plan", "PlanRequest", "make_plan", "survey"]
