"""Flags from dataclasses, so that each setting is declared once; and printing results."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import tyro

Output = Annotated[Path, tyro.conf.arg(aliases=["-o"])]
Input = Annotated[Path, tyro.conf.arg(aliases=["-i"])]
ModelFolder = Annotated[Path, tyro.conf.arg(aliases=["-m"])]


@dataclass(frozen=True, kw_only=True)
class Command:
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as JSON on standard output."""


@dataclass(frozen=True, kw_only=True)
class DeviceCommand(Command):
    device: str | None = None
    """cpu, cuda, cuda:N or mps. Default: cuda if there is one, else cpu."""


def peek(arguments: Sequence[str], flag: str) -> str | None:
    """The value of a flag that decides which other flags there are."""
    words = [
        word for argument in arguments for word in (argument.split("=", 1) if argument[:2] == "--" else [argument])
    ]
    return next((value for word, value in reversed(list(pairwise(words))) if word == flag), None)


def parse(
    name: str, command: type, arguments: Sequence[str], epilogue: str = "", **groups: Any
) -> tuple[Any, dict[str, Any]]:
    """The command's own options, and those settings that the user gave from the dataclass instances in `groups`."""

    def unchecked(defaults: Any) -> Any:
        # Settings are validated once flags and presets are merged, not while one is half applied.
        return type(type(defaults).__name__, (type(defaults),), {"__post_init__": lambda _: None})(**vars(defaults))

    presets = {title: unchecked(defaults) for title, defaults in groups.items()}
    parts = [(title, type(preset), field(default=preset)) for title, preset in presets.items()]
    parsed: Any = tyro.cli(
        make_dataclass(name, [("command", command), *parts]),
        args=arguments,
        prog=f"mcnet {name}",
        description=f"{command.__doc__}{epilogue}",
        config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
    )
    flags = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--")}
    given = {
        setting.name: getattr(getattr(parsed, title), setting.name)
        for title, defaults in groups.items()
        for setting in fields(defaults)
        if {setting.name, f"no_{setting.name}"} & flags
    }
    return parsed.command, given


def keywords(options: Command, *positional: str) -> dict[str, Any]:
    """A command's options as the keywords of its workflow."""
    return {name: value for name, value in vars(options).items() if name not in ("json", *positional)}


def show(options: Command, result: Any, text: str, failures: Mapping[str, str] | None = None) -> int:
    """Print the result, and return the exit status. Under torchrun the first rank speaks for all."""
    if "WORLD_SIZE" in os.environ and os.environ.get("RANK", "0") != "0":
        return 0
    print(json.dumps(result, indent=1) if options.json else text)
    for name, cause in (failures or {}).items():
        print(f"Failed: {name}: {cause}", file=sys.stderr)
    return 1 if failures else 0


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
