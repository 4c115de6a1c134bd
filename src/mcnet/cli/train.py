"""The command train."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from mcnet.cli.docstrings import built_in_methods, classes_in, method_settings
from mcnet.cli.parsing import HELP, Parser, flag_for, peek, show
from mcnet.cli.shared import (
    DATA,
    RECIPES,
    add_cohort_flags,
    add_method_flags,
    add_settings,
    method_class,
    method_summary,
)
from mcnet.config.presets import default_method
from mcnet.config.settings import BudgetSettings


def train(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    keywords, as_json = _parser(arguments).keywords(arguments)
    from mcnet.report.descriptions import learned_from
    from mcnet.workflows.train import train

    model, folder = train(**keywords), keywords["output"]
    training = model.card.training
    text = f"The model is in {folder}, and learned from {learned_from(training)}. Open {folder / 'report.html'}."
    if model.failures:
        text += f"\n{len(model.failures)} output(s) could not be made; the same command with --resume makes them."
    status = show(as_json, {"model": str(folder), **training, "failures": model.failures}, text)
    return 1 if model.failures else status


def _parser(arguments: Sequence[str]) -> Parser:
    parser = Parser(
        "train",
        "DATA -o RUN",
        "Learn from the labelled and the unlabelled scans, then segment the unlabelled\nones and write the report.",
    )
    parser.positional("data", Path, DATA)
    parser.section("Most runs need only these")
    parser.flag("-o --output", Path, "Write the model, the masks and the report into this folder.", required=True)
    parser.settings(BudgetSettings, only=("minutes", "steps"))
    parser.flag("--folds", int, "First measure accuracy by N-fold cross-validation, which takes up to 2N further runs.")
    parser.flag("--resume", bool, "Continue the run in the folder, with the settings that it began with.")
    parser.flag("--from", Path, "Start from this earlier model's weights and plan.", dest="start_from")
    add_cohort_flags(parser)
    parser.device()
    parser.flag(
        "--method",
        str,
        "Choose one of the methods listed at the end, or your own as module:Class. Default: mcnet-st under the auto "
        "recipe, else mcnet.",
        metavar="NAME",
    )

    recipe = peek(arguments, "--recipe") or "auto"
    parser.section("Further options")
    parser.flag("--recipe", str, f"Train and test as one of these says: {RECIPES}. Default: auto.", metavar="NAME")
    parser.flag("--seed", int, "Derive every random draw from this number. Default: 0.")
    parser.flag("--predict", bool, "With --no-predict, stop at the model.")
    parser.flag("--cache", Path, "Keep the prepared scans of a cohort too large for memory here, for later runs too.")
    add_settings(parser, recipe)
    method = peek(arguments, "--method") or default_method(recipe)
    parser.section(f"Settings of {method}")
    if HELP & set(arguments):
        _describe_method(parser, method)
        parser.epilog = f"Methods (--method NAME --help explains one's settings):\n{method_summary(with_flags=True)}"
    else:
        add_method_flags(parser, method)
    return parser


def _describe_method(parser: Parser, name: str) -> None:
    """From its source, since importing a method takes seconds."""
    described = built_in_methods().get(name)
    if described is None:
        kind = method_class(name)
        described = classes_in(Path(inspect.getfile(kind)))[kind.__name__]
    for setting, field in method_settings(described).items():
        text = field.doc if "Default" in field.doc else f"{field.doc} Default: {field.default}."
        if field.annotation == "bool":
            parser.flag(flag_for(setting), bool, text)
        else:
            parser.flag(
                flag_for(setting), str, text, metavar="VALUE", nargs="+" if "tuple" in field.annotation else None
            )
