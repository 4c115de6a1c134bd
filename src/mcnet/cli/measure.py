"""The command measure."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from mcnet.cli.parsing import Parser, show
from mcnet.config.settings import ReadingSettings


def measure(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = Parser(
        "measure",
        "-i SCANS --masks DIR [DIR ...] -o TABLE.csv",
        "Write each case's volumes and intensities as a table.",
    )
    parser.flag("-i --input", Path, "Measure a folder of scans, a data set, or one scan.", dest="scans", required=True)
    parser.flag(
        "--masks",
        tuple[Path, ...],
        "Take each case's mask from the first of these folders that has it, in any format.",
        required=True,
    )
    parser.flag("-o --output", Path, "Write this CSV file.", required=True)
    parser.settings(ReadingSettings)
    keywords, as_json = parser.keywords(arguments)
    from mcnet.workflows.measure import measure

    done = measure(**keywords)
    cases = len({row["case"] for row in done.rows})
    return show(as_json, asdict(done), f"{keywords['output']} has {cases} case(s).", done.failures)
