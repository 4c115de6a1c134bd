"""The commands prepare, import and export."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from mcnet.cli.parsing import Parser, show

_NEW_FOLDER = "Write into this new or empty folder."


def prepare(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser(
        "prepare", "la|pancreas RAW -o DIR", "Take a benchmark's archive to the field's HDF5 files and lists."
    )
    parser.add_argument("benchmark", choices=("la", "pancreas"), help="The benchmark that the archive holds.")
    parser.positional("raw", Path, "The unpacked download.")
    parser.flag("-o --output", Path, _NEW_FOLDER, required=True)
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.prepare import prepare

    done = prepare(**keywords)
    text = f"{len(done.training)} training and {len(done.test)} test scans are in {keywords['output']}."
    return show(as_json, asdict(done), text, done.failures)


def import_checkpoint(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("import", "WEIGHTS -o RUN", "Turn a checkpoint of the MC-Net authors' code into a model folder.")
    parser.positional("weights", Path, "The checkpoint. No code in it is run.")
    parser.flag("-o --output", Path, _NEW_FOLDER, required=True)
    parser.flag(
        "--recipe",
        Literal["paper", "paper-pancreas"],
        "Say whose patch and windows it was trained for. Default: paper.",
    )
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.import_checkpoint import import_checkpoint

    decoders, folder = import_checkpoint(**keywords).network.decoders, keywords["output"]
    text = f"A model with {len(decoders)} decoder(s) is in {folder}."
    return show(as_json, {"model": str(folder), "decoders": decoders}, text)


def export(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("export", "-m RUN -o FILE", "Write the network as ONNX, with the plan in its metadata.")
    parser.flag("-m --model", Path, "Take the model from this folder.", required=True)
    parser.flag("-o --output", Path, "Write this new file.", required=True)
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.export import export

    export(**keywords)
    return show(as_json, {"onnx": str(keywords["output"])}, f"Wrote {keywords['output']}.")
