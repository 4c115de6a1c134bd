"""The result record: one small JSON file for each finished run, from which every table is made."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mcnet.errors import Refusal, reading
from mcnet.files import read_json, rebuilt, write_json

FORMAT = 2
HEADLINE = ("dice", "jaccard", "hd95", "asd")
AS_TRAINED, UNCLEANED = "model", "no post-processing"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Protocol:
    """What runs must share to stand in one table."""

    data: str
    """A digest of the training scans, in order, and of the scored scans."""
    benchmark: str | None
    """la or pancreas, where the data is that benchmark's published split."""
    recipe: str
    changes: dict[str, Any]
    """Settings that differ from the recipe's own."""
    unit: str
    hardware: str
    """Where it bears on the result: the kind of device for `auto`, and the very device for a timed budget."""
    edition: int = 1
    """Of the recipe: the second `auto` is not the first, so their runs never share a table or a name."""


@dataclass(frozen=True)
class Cell:
    protocol: Protocol
    method: str
    variant: dict[str, Any]
    """Settings that differ from the method's own."""
    labelled: int
    seed: int

    @property
    def name(self) -> str:
        content = asdict(self)
        if self.protocol.edition == 1:
            del content["protocol"]["edition"]  # As in format 1, whose files and folders bear these names.
        return f"{re.sub(r'[^A-Za-z0-9-]', '_', self.method)}-{self.labelled}-seed{self.seed}-{digest(content)}"


@dataclass(frozen=True)
class Record:
    cell: Cell
    data_name: str
    masks: str
    """A digest of the labelled and the held-out masks."""
    reconstruction: bool
    training: dict[str, Any]
    """As in model.json: counts, device, steps, seconds and every setting."""
    versions: dict[str, str | None]
    """Of mcnet and torch, and the commit where the code ran from a checkout."""
    postprocessing: tuple[int, ...]
    cost: dict[str, list[int]]
    """Parameters and MACs for each view."""
    scores: dict[str, dict[str, dict[str, list[float | None]]]]
    """By view, case and class: the HEADLINE scores. A view is the model as trained, or a variation in testing it."""
    confidence: dict[str, float]
    misses: int


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / f"{record.cell.name}.json", {"format": FORMAT, **asdict(record)}, indent=None)


def read_record(path: Path) -> Record:
    content = read_json(path)
    with reading(path, "a result record"):
        if content.pop("format") > FORMAT:
            raise Refusal(f"{path}: has a format newer than {FORMAT}. Upgrade mcnet.")
        record: Record = rebuilt(Record, content)
        return record


def read_records(folder: Path) -> list[Record]:
    return [read_record(path) for path in sorted(folder.glob("[!.]*.json"))]
