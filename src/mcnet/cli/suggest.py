"""The command suggest."""

from collections.abc import Sequence
from pathlib import Path

from mcnet.cli.parsing import Parser, show
from mcnet.cli.shared import DATA
from mcnet.config.settings import ReadingSettings


def suggest(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("suggest", "DATA -n N", "Name the scans to outline: a typical one first, then those that add most.")
    parser.positional("data", Path, f"{DATA} It needs no mask.")
    parser.flag("-n --count", int, "Name this many scans. Default: 5.")
    parser.flag("-m --model", Path, "Name scans like those that the model in this folder is unsure of.")
    parser.flag("--labelled", int, "Take the first N masks as drawn, and the other scans as not yet outlined.")
    parser.device()
    parser.settings(ReadingSettings)
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.suggest import suggest

    names = suggest(**keywords)
    return show(as_json, {"cases": names}, "\n".join(names) or "No scan is left to outline.")
