"""The command compare."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from mcnet.cli.parsing import HELP, Parser, peek, peek_all, show
from mcnet.cli.shared import RECIPES, add_method_flags, add_settings, method_summary


def compare(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser(
        "compare", "DATA -o DIR", "Train and score methods x label counts x seeds with one split and budget."
    )
    parser.positional("data", Path, "A data set with held-out scans.")
    parser.flag(
        "-o --output", Path, "Write into this folder; skip its finished cells and resume the others.", required=True
    )
    parser.flag(
        "--methods",
        tuple[str, ...],
        "Compare these: names from the list at the end, all, or your own as module:Class. Default: supervised and the "
        "default method. A setting that all the named methods have is a flag here too, as in train.",
        metavar="NAME",
    )
    parser.flag("--labelled", tuple[int, ...], "Train with each of these numbers of masks. Default: all masks.")
    parser.flag("--seeds", tuple[int, ...], "Repeat each run with these seeds. Default: 0.")
    parser.flag(
        "--subsets",
        tuple[int, ...],
        "Repeat each run with these subsets of the masks: for --labelled N, subset k has masks kN to (k+1)N-1. "
        "Default: 0.",
    )
    parser.flag(
        "--control",
        bool,
        "Add a row for each method without the unlabelled scans, on the same budget. Default: on with --subsets.",
    )
    parser.flag("--slices", int, "Thin each training mask to this many slices, spread over its target.")
    parser.flag(
        "--slice-axes",
        tuple[int, ...],
        "Lay those slices across these array axes, in turn from slice to slice and mask to mask. Default: 2.",
    )
    parser.flag(
        "--study", Literal[1, 2, 3, 4], "Run a table of the paper: 1 comparison, 2 ablation, 3 decoders, 4 Pancreas-CT."
    )
    parser.flag("--recipe", str, f"Train and test as one of these says: {RECIPES}. Default: the study's, else auto.")
    parser.flag("--cases", Path, "Score the cases in this list, whose masks must be hidden, and not the test split.")
    parser.flag("--time-limit", float, "Start no run that would end after this many minutes; 0 only writes the tables.")
    parser.flag("--merge", tuple[Path, ...], "Add these folders or records from other machines.")
    parser.device()
    add_settings(parser, peek(arguments, "--recipe") or ("paper" if peek(arguments, "--study") else "auto"))
    if not HELP & set(arguments):
        for method in peek_all(arguments, "--methods"):
            if method != "all":
                add_method_flags(parser, method)
    parser.epilog = f"Methods:\n{method_summary(with_flags=False)}"
    keywords, as_json = parser.keywords(arguments)
    from mcnet.experiments.tables import markdown
    from mcnet.workflows.compare import compare

    done = compare(**keywords)
    text = markdown(done.tables[0])
    if done.not_run:
        text += f"\n{len(done.not_run)} run(s) are left; the same command continues."
    return show(as_json, asdict(done), text, done.failures)
