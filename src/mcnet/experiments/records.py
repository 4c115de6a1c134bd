"""The result record: one small JSON file for each finished run, from which every table is made."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mcnet.errors import reading
from mcnet.storage.files import digest
from mcnet.storage.formats import read_stored, write_stored
from mcnet.validation import rebuilt

HEADLINE = ("dice", "jaccard", "hd95", "asd")
AS_TRAINED, RAW = "model", "no post-processing"


@dataclass(frozen=True)
class Protocol:
    """What runs must share to stand in one table."""

    data: str
    """A digest of the training scans, in order, and of the scored scans."""
    benchmark: str | None
    """la or pancreas, where the data is that benchmark's published split."""
    recipe: str
    changes: dict[str, Any]
    """Settings that differ from the recipe's own. When a recipe changes, an upgrade adds the old values here."""
    unit: str
    hardware: str
    """Where it bears on the result: the kind of device for `auto`, and its description for a timed budget."""


@dataclass(frozen=True)
class Cell:
    """One run of a comparison."""

    protocol: Protocol
    method: str
    variant: dict[str, Any]
    """Settings that differ from the method's own."""
    labelled: int
    seed: int
    code: str | None = None
    """A digest of a user's own method."""
    subset: int = 0
    """Which masks are used: the first `labelled`, the second as many, and so on."""
    control: bool = False
    """Whether the labelled scans stand in for the unlabelled ones."""

    @property
    def masks(self) -> tuple[Protocol, int, int]:
        """What cells that learn from the same masks share."""
        return self.protocol, self.labelled, self.subset

    @property
    def name(self) -> str:
        """For a new run's folder and record."""
        content = asdict(self)
        method = re.sub(r"[^A-Za-z0-9-]", "_", self.method) + ("-control" if content.pop("control") else "")
        subset = f"-subset{self.subset}" if content.pop("subset") else ""
        return f"{method}-{self.labelled}{subset}-seed{self.seed}-{digest(content)}"


@dataclass(frozen=True, kw_only=True)
class Record:
    """A finished cell."""

    name: str
    """Of its file, and of its run's folder."""
    cell: Cell
    data_name: str
    masks: str
    """A digest of the labelled and the held-out masks."""
    context: str | None = None
    """A digest of what else the data decides: orientations, names of channels and classes, and the scored masks."""
    reconstruction: bool
    training: dict[str, Any]
    """As in model.json: counts, device, steps, seconds and every setting."""
    versions: dict[str, str | None]
    """Of mcnet and torch, and the commit where the code ran from a checkout."""
    postprocessing: str
    cost: dict[str, list[int]]
    """Parameters and MACs for each view."""
    scores: dict[str, dict[str, dict[str, list[float | None]]]]
    """By view, case and class: the HEADLINE scores. A view is the model as trained, or a variation in testing it."""
    confidence: dict[str, float]
    misses: int


def write_record(folder: Path, record: Record) -> None:
    """Into a folder of records, under the record's name."""
    write_stored(folder / f"{record.name}.json", asdict(record), indent=None)


def read_record(path: Path) -> Record:
    """A record of any format."""
    with reading(path, "a result record"):
        record = rebuilt(Record, read_stored("record", path))
        if not re.fullmatch(r"[\w-]+", record.name):
            raise ValueError("its name cannot name a file")
        return record


def read_records(folder: Path) -> list[Record]:
    """All of a folder's, by file name."""
    return [read_record(path) for path in sorted(folder.glob("[!.]*.json"))]
