"""Writes docs/python.md from the docstrings. With --check, only says whether it is current."""

import inspect
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import mcnet
import mcnet.methods
from mcnet.cli.docstrings import classes_in, setting_docs
from mcnet.config.settings import SETTING_GROUPS, PredictionSettings, ReadingSettings
from mcnet.methods import losses

PAGE = Path(__file__).parents[1] / "docs" / "python.md"
_FOR_METHODS = ("Method", "Batch", "Clock", "Setup", "Nets", "Phase", "Update", "Optimiser", "frozen_copy", "follow")
_SHOWN_METHODS = {
    "Model": ("predict",),
    "Volume": ("save",),
    "Plan": ("prepare",),
    "Checked": ("as_json",),
    "Evaluation": ("case_dice", "as_json"),
    "Setup": ("network",),
    "Method": ("losses", "build", "phases", "after_step", "for_masks", "for_budget", "tested_decoders", "scan_extras"),
}
_INTRODUCTION = """# Python reference

`python scripts/python_reference.py` writes this page from the docstrings. [Commands and Python](reference.md#python)
has an example.
"""


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_cell(text) for text in row] for row in rows)]
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def _call(function: Any, name: str) -> str:
    """The signature without its annotations."""
    signature = inspect.signature(inspect.unwrap(function))
    parameters = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"`{name}{inspect.Signature(parameters)}`"


def _function(function: Any, name: str) -> str:
    doc, _, returns = (inspect.getdoc(function) or "").partition("Returns:\n")
    text, _, arguments = doc.partition("Args:\n")
    parts = [_call(function, name), text.strip()]
    rows = re.findall(r"^    (\S+): (.*(?:\n        .*)*)", arguments, re.MULTILINE)
    if rows:
        parts.append(_table(["Argument", "Meaning"], [[f"`{key}`", value] for key, value in rows]).strip())
    returned = inspect.signature(function).return_annotation
    if getattr(returned, "__name__", "") in mcnet.__all__:
        parts.append(f"Returns [`{returned.__name__}`](#{returned.__name__.lower()}). {_cell(returns)}".strip())
    return "\n\n".join(parts) + "\n"


def _class(kind: type) -> str:
    fields = classes_in(Path(inspect.getfile(kind)))[kind.__name__].fields
    rows = [[f"`{name}`", field.doc] for name, field in fields.items() if field.doc]
    for name, member in vars(kind).items():
        if isinstance(member, property | cached_property) and not name.startswith("_"):
            rows.append([f"`{name}`", inspect.getdoc(member) or ""])
    parts = [f"{inspect.getdoc(kind)}\n"]
    if rows:
        parts.append(_table(["Attribute", "Meaning"], rows))
    for name in _SHOWN_METHODS.get(kind.__name__, ()):
        parts.append(_function(getattr(kind, name), f"{kind.__name__}.{name}"))
    return "\n".join(parts)


def _entries(module: Any, names: Any) -> list[str]:
    entries = []
    for name in names:
        member = getattr(module, name)
        entries.append(f"### {name}\n\n{_class(member) if isinstance(member, type) else _function(member, name)}")
    return entries


def _settings(title: str, groups: Any) -> str:
    rows = []
    for group in groups:
        rows += [[f"`{name}`", f"`{field.annotation}`", field.doc] for name, field in setting_docs(group).items()]
    return f"### {title}\n\n{_table(['Keyword', 'Type', 'Meaning'], rows)}"


def page() -> str:
    """The whole of it."""
    terms = [
        [_call(function, name), inspect.getdoc(function) or ""]
        for name, function in inspect.getmembers(losses, inspect.isfunction)
        if function.__module__ == losses.__name__
    ]
    return "\n".join(
        [
            _INTRODUCTION,
            "## mcnet\n",
            *_entries(mcnet, mcnet.__all__),
            "## Settings\n\nEach is a keyword and a flag. None leaves it to the recipe.\n",
            _settings("Training settings", SETTING_GROUPS),
            _settings("Reading settings", [ReadingSettings]),
            _settings("Prediction settings", [PredictionSettings]),
            "## mcnet.methods\n",
            *_entries(mcnet.methods, _FOR_METHODS),
            f"## mcnet.methods.losses\n\n{losses.__doc__}\n",
            _table(["Function", "Gives"], terms),
        ]
    )


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit("docs/python.md is out of date. Run: python scripts/python_reference.py")
