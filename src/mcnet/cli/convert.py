"""The commands prepare, import and export."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import tyro

from mcnet.cli.parsing import Command, ModelFolder, Output, keywords, parse, show
from mcnet.workflows import convert
from mcnet.workflows import prepare as preparing


@dataclass(frozen=True, kw_only=True)
class Prepare(Command):
    """Take a benchmark's archive to the field's HDF5 files and lists."""

    benchmark: tyro.conf.Positional[Literal["la", "pancreas"]]
    raw: tyro.conf.Positional[Path]
    """The unpacked download."""
    output: Output
    """A new or empty folder."""


@dataclass(frozen=True, kw_only=True)
class Import(Command):
    """Turn a checkpoint of the MC-Net authors' code into a model folder. No code in the file is run."""

    weights: tyro.conf.Positional[Path]
    output: Output
    """A new or empty folder."""
    recipe: Literal["paper", "paper-pancreas"] = "paper"
    """Whose patch and windows the model was trained for."""


@dataclass(frozen=True, kw_only=True)
class Export(Command):
    """Write the network as ONNX, with the plan in its metadata."""

    model: ModelFolder
    output: Output
    """The file to write."""


def prepare(arguments: Sequence[str]) -> int:
    options = parse("prepare", Prepare, arguments)[0]
    done = preparing.prepare(**keywords(options))
    text = f"{len(done.training)} training and {len(done.test)} test scans are in {options.output}."
    return show(options, asdict(done), text, done.failures)


def import_checkpoint(arguments: Sequence[str]) -> int:
    options = parse("import", Import, arguments)[0]
    decoders = convert.import_checkpoint(**keywords(options)).network.decoders
    text = f"A model with {len(decoders)} decoder(s) is in {options.output}."
    return show(options, {"model": str(options.output), "decoders": decoders}, text)


def export(arguments: Sequence[str]) -> int:
    options = parse("export", Export, arguments)[0]
    convert.export(**keywords(options))
    return show(options, {"onnx": str(options.output)}, f"Wrote {options.output}.")
