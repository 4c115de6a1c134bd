"""The command check."""

import sys
from collections.abc import Sequence
from pathlib import Path

from mcnet.cli.parsing import Parser, aligned, peek, show
from mcnet.cli.shared import DATA, RECIPES, add_cohort_flags, add_settings
from mcnet.errors import listing, note


def check(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("check", "DATA", "Read every scan and mask; list all problems and the plan.")
    parser.positional("data", Path, DATA)
    parser.flag("-o --output", Path, "Draw each mask over its scan into this folder.")
    add_cohort_flags(parser)
    parser.flag("--recipe", str, f"Plan as one of these says: {RECIPES}. Default: auto.", metavar="NAME")
    parser.device("Show the plan for this kind of device: cpu, cuda or mps. Default: cpu.")
    add_settings(parser, peek(arguments, "--recipe") or "auto")
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.check import check

    checked = check(**keywords)
    for text in checked.notes:
        note(text)
    content = checked.as_json()
    masks: dict[tuple[str, str], list[str]] = {}
    for case in (case for case in content["cases"] if case["mask"]):
        masks.setdefault((f"Masks, {case['role']}", case["mask"]), []).append(case["case"])
    lines = [(heading, f"{listing(names, 4)}: {form}") for (heading, form), names in masks.items()]
    show(as_json, content, aligned([*lines, *checked.overview.items()]))
    sys.stdout.flush()
    print("\n- ".join([f"{len(checked.problems) or 'No'} problem(s).", *checked.problems]), file=sys.stderr)
    return 2 if checked.problems else 0
