"""The command demo."""

from collections.abc import Sequence
from pathlib import Path

from mcnet.cli.evaluate import score_table
from mcnet.cli.parsing import Parser, show


def demo(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser("demo", "-o DIR", "Make a small synthetic cohort, train on it, and score held-out phantoms.")
    parser.flag("-o --output", Path, "Write everything into this new or empty folder.", required=True)
    parser.flag("--minutes", float, "Train for this many minutes. Default: 1.")
    parser.device()
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.demo import demo

    scores, folder = demo(**keywords), keywords["output"]
    places = f"Look at {folder / 'overlay.png'} and {folder / 'run' / 'report.html'}."
    return show(as_json, scores.as_json(), f"Held-out synthetic phantoms:\n{score_table(scores)}\n{places}")
