"""Reading classes from their source: fields' docstrings, and the built-in methods without importing torch."""

import ast
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]


class Field(NamedTuple):
    """An annotated attribute, as it is written."""

    annotation: str
    default: str | None
    doc: str


class Described(NamedTuple):
    """A class, as it is written."""

    doc: str
    bases: list[str]
    constants: dict[str, str]
    fields: dict[str, Field]


@cache
def classes_in(file: Path) -> dict[str, Described]:
    """The classes at the top of a source file, by name."""
    found = {}
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = _described(node)
    return found


def _described(node: ast.ClassDef) -> Described:
    described = Described(ast.get_docstring(node) or "", list(map(ast.unparse, node.bases)), {}, {})
    for statement, following in pairwise([*node.body, ast.Pass()]):
        if isinstance(statement, ast.Assign):
            described.constants[ast.unparse(statement.targets[0])] = ast.unparse(statement.value).strip("'")
        elif isinstance(statement, ast.AnnAssign):
            doc = ""
            if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
                doc = " ".join(str(following.value.value).split())
            default = ast.unparse(statement.value) if statement.value else None
            described.fields[ast.unparse(statement.target)] = Field(ast.unparse(statement.annotation), default, doc)
    return described


def setting_docs(group: type) -> dict[str, Field]:
    """The fields of one of the groups in config/settings.py."""
    return classes_in(_PACKAGE / "config" / "settings.py")[group.__name__].fields


@cache
def _method_classes() -> dict[str, Described]:
    found: dict[str, Described] = {}
    for file in sorted((_PACKAGE / "methods").glob("*.py")):
        found |= classes_in(file)
    return found


def built_in_methods() -> dict[str, Described]:
    """By method name."""
    return {one.constants["name"]: one for one in _method_classes().values() if "name" in one.constants}


def method_settings(method: Described) -> dict[str, Field]:
    """A method's fields, with those that it inherits from the built-in ones."""
    fields: dict[str, Field] = {}
    for base in method.bases:
        if base != "Method" and base in _method_classes():
            fields |= method_settings(_method_classes()[base])
    return fields | method.fields
