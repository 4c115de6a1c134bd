"""Flags from the typed groups of settings, so that each is declared once; and printing results.

A flag that is not given stays out of the result, so the verbs' own defaults and checks are the only ones.
"""

import argparse
import json
import os
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

from mcnet.cli.docstrings import setting_docs
from mcnet.errors import Refusal, unknown

HELP = {"-h", "--help"}
_METAVARS = {int: "N", float: "X", str: "TEXT", Path: "PATH"}


class Parser(argparse.ArgumentParser):
    """One command's flags.

    Args:
        command: Its name.
        usage: What follows the name in the simplest call.
        description: One sentence.
    """

    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            f"mcnet {command}",
            f"mcnet {command} {usage} [options]",
            description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
            allow_abbrev=False,
        )
        self._flags: list[str] = []
        self._section: Any = self

    def section(self, title: str) -> None:
        """The flags from here on are listed under this heading."""
        self._section = self.add_argument_group(title)

    def positional(self, name: str, kind: type, text: str) -> None:
        """Add an argument that has no flag."""
        self.add_argument(name, type=kind, metavar=name.upper(), help=text)

    def flag(self, spelling: str, annotation: Any, text: str, **options: Any) -> None:
        """Add a flag, unless it is there.

        Args:
            spelling: Its names, such as "-o --output".
            annotation: The type of its value. A bool also gets a --no- form, and a tuple takes several values.
            text: Its help.
            **options: For argparse.
        """
        names = spelling.split()
        if names[-1] not in self._flags:
            self._flags.append(names[-1])
            options = _value_options(annotation) | options
            self._section.add_argument(*names, default=argparse.SUPPRESS, help=text.replace("%", "%%"), **options)

    def settings(self, group: type, defaults: Mapping[str, Any] | None = None, only: Sequence[str] = ()) -> None:
        """Add a group of settings under its own heading, or `only` some of them under the present one."""
        if not only:
            self.section(group.__doc__ or "")
        docs, hints = setting_docs(group), typing.get_type_hints(group)
        for name in only or hints:
            text = docs[name].doc
            if defaults and name in defaults and "Default" not in text:
                text += f" Default: {shown(defaults[name])}."
            self.flag(flag_for(name), hints[name], text)

    def device(self, text: str = "Run on cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu.") -> None:
        """Add --device."""
        self.flag("--device", str, text, metavar="NAME")

    def keywords(self, arguments: Sequence[str]) -> tuple[dict[str, Any], bool]:
        """The flags that were given, as the keywords of a verb; and whether to print JSON."""
        self.section("Output and help")
        self._section.add_argument("--json", action="store_true", help="Print the result as JSON on standard output.")
        self._section.add_argument("-h", "--help", action="help", help="Show this help.")
        parsed, others = self.parse_known_args(arguments)
        for word in others:
            if word.startswith("-"):
                raise unknown(f"option of {self.prog}", word.partition("=")[0], self._flags)
            self.error(f"unexpected {word!r}")
        keywords = vars(parsed)
        return keywords, keywords.pop("json")

    def error(self, message: str) -> NoReturn:
        """Refuse, in one line."""
        raise Refusal(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def _value_options(annotation: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if origin in (types.UnionType, typing.Union):
        return _value_options(arguments[0])
    if origin is Literal:
        return {"type": type(arguments[0]), "metavar": "{" + ",".join(map(str, arguments)) + "}"}
    if origin in (tuple, list, Sequence):
        is_fixed = origin is tuple and Ellipsis not in arguments
        return _value_options(arguments[0]) | {"nargs": len(arguments) if is_fixed else "*"}
    if annotation in _METAVARS:
        return {"type": annotation, "metavar": _METAVARS[annotation]}
    return {}


def flag_for(name: str) -> str:
    """A setting's flag."""
    return f"--{name.replace('_', '-')}"


def shown(value: Any) -> str:
    """A value as it is typed after its flag."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return " ".join(map(shown, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def peek_all(arguments: Sequence[str], flag: str) -> list[str]:
    """The values of a flag that decides which other flags there are, or what their defaults are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(flag, dest="values", nargs="*", default=[])
    return parser.parse_known_args(arguments)[0].values


def peek(arguments: Sequence[str], flag: str) -> str | None:
    """The same, for a flag with one value."""
    return next(iter(peek_all(arguments, flag)), None)


def show(as_json: bool, result: Any, text: str, failures: Mapping[str, str] | None = None) -> int:
    """Print a result as JSON or as text, and return the exit status. Under torchrun the first rank speaks for all."""
    if "WORLD_SIZE" in os.environ and os.environ.get("RANK", "0") != "0":
        return 0
    print(json.dumps(result, indent=1) if as_json else text)
    for name, cause in (failures or {}).items():
        print(f"Failed: {name}: {cause}", file=sys.stderr)
    return 1 if failures else 0


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table as text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
