"""The command line: parse, call, print. Only the chosen command's module is imported."""

import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from mcnet import __version__
from mcnet.errors import Refusal, unknown

_COMMANDS = {
    "demo": ("demo:demo", "make a small synthetic cohort, train, predict, score and write the report"),
    "suggest": ("suggest:suggest", "name the scans to outline, before or after the first model"),
    "check": ("check:check", "say how the cohort was understood, plan for it, and list every problem"),
    "train": ("train:train", "learn from the labelled and the unlabelled scans"),
    "predict": ("predict:predict", "segment one scan, a folder of scans, or a data set's test split"),
    "measure": ("measure:measure", "the study's table: volumes and intensities from any masks"),
    "evaluate": ("evaluate:evaluate", "Dice, Jaccard, HD95 and ASD for any tool's masks"),
    "compare": ("compare:compare", "methods x label counts x seeds under one protocol"),
    "prepare": ("convert:prepare", "the LA or Pancreas-CT benchmark, from its archive's own files"),
    "import": ("convert:import_checkpoint", "a checkpoint of the MC-Net authors' code, as a model folder"),
    "export": ("convert:export", "a model as an ONNX file"),
}
_HELP = """usage: mcnet COMMAND [options]

3D medical image segmentation from a few outlined scans and many unlabelled ones.
Research software, not a medical device.

{}

Run mcnet COMMAND --help for a command's options.
Exit status: 0 done, 1 some cases or files failed, 2 refused, 130 interrupted."""


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a progress bar stands in for it while it is shown.
        print(f"Note: {record.getMessage()}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "--version"):
        commands = "\n".join(f"  {command:<10}{summary}" for command, (_, summary) in _COMMANDS.items())
        print(f"mcnet {__version__}" if name == "--version" else _HELP.format(commands))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("mcnet"), _Notes()
    logger.addHandler(handler)
    try:
        if name not in _COMMANDS:
            raise unknown("command", name, _COMMANDS)
        module, function = _COMMANDS[name][0].split(":")
        status: int = getattr(import_module(f"mcnet.cli.{module}"), function)(rest)
        return status
    except (Refusal, OSError) as error:
        print(f"mcnet: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("mcnet: out of memory. Give a lower --memory-gb, or crop the scans.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
