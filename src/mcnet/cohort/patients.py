"""Which scans are of one patient."""

import re
from collections.abc import Sequence

from mcnet.cohort.cases import Case
from mcnet.cohort.cohort import Cohort

_VISIT = r"(frame|ses|session|visit|tp|timepoint|phase|week|month|ed|es|baseline|follow-?up|fu|pre|post)"
_PATIENT_IN_NAME = (
    re.compile(r"(sub-[a-z0-9]+)(_|$)"),
    re.compile(r"(.*?(patient|subject)[-_ ]?\d+)(\D|$)"),
    re.compile(rf"(.*?\d)[-_ ]{_VISIT}(?![a-z])"),
)


def patient_of(case: Case, cohort: Cohort) -> dict[str, str]:
    """What identifies a case's patient, each with its wording for a message; nothing if the patient is unknown.

    A table's patient column overrules the DICOM header and the case's name.
    """
    if case.patient:
        return {case.patient.casefold(): f"one patient ({case.patient.casefold()})"}
    links = {}
    if stated := cohort.scans[case.name].patient:
        links[f"DICOM {stated}"] = "one patient by their DICOM PatientID"
    for pattern in _PATIENT_IN_NAME:
        if found := pattern.match(case.name.casefold()):
            links[found[1]] = f"one patient by their names ({found[1]})"
            break
    return links


def patient_groups(cohort: Cohort) -> dict[str, str]:
    """For each case, a name that it shares with all cases of its patient and all copies of its scan."""
    parent = {case.name: case.name for case in cohort.cases}

    def root(name: str) -> str:
        while parent[name] != name:
            name = parent[name]
        return name

    first_with: dict[str, str] = {}
    for case in cohort.cases:
        # A case called p01 belongs with p01_followup.
        links = patient_of(case, cohort) or [case.name.casefold()]
        for link in (*links, cohort.scans[case.name].fingerprint):
            parent[root(case.name)] = root(first_with.setdefault(link, case.name))
    return {name: root(name) for name in parent}


def unit_of_split(cases: Sequence[Case], cohort: Cohort) -> str:
    """What may be claimed of a split of these cases: by patient only if each one's patient is known."""
    return "by patient" if all(patient_of(case, cohort) for case in cases) else "by scan"
