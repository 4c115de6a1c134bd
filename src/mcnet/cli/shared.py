"""The flags and the help that check, train and compare share."""

import textwrap
import typing
from dataclasses import fields
from pathlib import Path

from mcnet.cli.docstrings import built_in_methods, method_settings
from mcnet.cli.parsing import Parser, flag_for
from mcnet.config.presets import preset
from mcnet.config.settings import SETTING_GROUPS, ReadingSettings

DATA = "The cohort's folder, or a CSV table of it."
RECIPES = "auto, paper, paper-pancreas or authors (paper, with the changes of the method's authors)"


def add_cohort_flags(parser: Parser) -> None:
    """--labelled and --unlabelled."""
    parser.flag("--labelled", int, "Keep the first N masks, in the data set's order or else by name; hide the rest.")
    parser.flag("--unlabelled", tuple[Path, ...], "Add these folders of scans without masks.")


def add_settings(parser: Parser, recipe: str) -> None:
    """The reading settings, then the training settings with a recipe's values as their defaults."""
    parser.settings(ReadingSettings)
    for group in SETTING_GROUPS:
        parser.settings(group, preset(recipe))


def method_class(name: str) -> type:
    """This imports torch."""
    from mcnet.methods.choosing import find_method

    return type(find_method(name))


def add_method_flags(parser: Parser, name: str) -> None:
    """A method's own settings, without their help."""
    kind = method_class(name)
    hints = typing.get_type_hints(kind)
    for field in fields(kind):
        parser.flag(flag_for(field.name), hints[field.name], "")


def method_summary(with_flags: bool) -> str:
    """A paragraph on each built-in method."""
    paragraphs = []
    for name, method in sorted(built_in_methods().items()):
        text = name + (" (a reconstruction)" if "reconstruction" in method.constants else "") + f": {method.doc}"
        if with_flags:
            text += "".join(f" {flag_for(setting)}" for setting in method_settings(method))
        paragraphs.append(
            textwrap.fill(text, 78, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
        )
    return "\n".join(paragraphs)
