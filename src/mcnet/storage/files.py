"""Writing files so that no reader ever sees half of one, and no file of the user's is lost."""

import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcnet.errors import Refusal, reading
from mcnet.storage.ledger import ledger_for

AnyPath = str | os.PathLike[str]
TEMPORARY = ".mcnet-partial-"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target`, with the same ending, that replaces it when the block succeeds."""
    partial = target.with_name(f"{TEMPORARY}{os.getpid()}-{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        move(partial, target)
    except OSError as error:
        raise Refusal(
            f"{target}: cannot be written ({error.strerror or error}). Free some space or choose another place; "
            "earlier files are untouched."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def move(source: Path, target: Path) -> None:
    """Rename a file. In a claimed folder, it may only take the place of one that mcnet wrote."""
    if ledger := ledger_for(target):
        ledger.require_replaceable(target)
        ledger.add(target, source)
    source.replace(target)


def own_files(path: Path) -> list[Path]:
    """The files at or under `path`, in a claimed folder, that are still as mcnet wrote them."""
    ledger = ledger_for(path)
    return [file for file in (path, *path.rglob("*")) if ledger and ledger.owns(file)]


def remove_own(path: Path) -> None:
    """Remove `own_files(path)`, and the folders under `path` that this leaves empty."""
    for file in own_files(path):
        file.unlink()
        for folder in file.parents:
            if not folder.is_relative_to(path) or any(folder.iterdir()):
                break
            folder.rmdir()


def write_bytes(target: Path, content: bytes) -> None:
    """All of them, or nothing."""
    with replacing(target) as partial:
        partial.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    """In UTF-8."""
    write_bytes(target, text.encode())


def write_json(target: Path, value: Any, indent: int | None = 1) -> None:
    """In UTF-8, with letters of any script as they are."""
    write_text(target, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def write_csv(target: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With a byte-order mark, and a quote before formula-like text, both for spreadsheets."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
            for cell in row
        )
    write_bytes(target, text.getvalue().encode("utf-8-sig"))


def require_own_table(target: Path, header: Sequence[str]) -> None:
    """Refuse to replace a file, unless it is a table with just these columns."""
    if not target.exists():
        return
    with reading(target, "a table"), target.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        if next(csv.reader([file.readline(2**16)]), []) != list(header):
            raise Refusal(f"{target}: holds something else, which will not be overwritten. Choose another name.")


def significant(value: float) -> float:
    """To seven digits, for a table."""
    return float(f"{value:.7g}")


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark."""
    with reading(path, "UTF-8 text"):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Any:
    """A damaged file is refused by name."""
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def visible(folder: Path) -> list[Path]:
    """A folder's entries by name, without what operating systems and archivers leave behind."""
    if not folder.is_dir():
        return []
    # By name, since Windows sorts paths without regard to case, and the order decides --labelled N.
    entries = sorted((path for path in folder.iterdir() if is_visible(path.name)), key=lambda path: path.name)
    if entries:
        # This raises where a folder can be listed and not entered. `is_file` would just deny every file in it.
        entries[0].lstat()
    return entries


def is_visible(name: str) -> bool:
    """Whether a file's name is that of something the user put there."""
    return not name.startswith(".") and name != "__MACOSX"


def as_json(value: Any) -> Any:
    """What a value becomes once stored: tuples turn into lists, and other objects into their repr."""
    return json.loads(json.dumps(value, default=repr))


def digest(value: Any) -> str:
    """Eight hexadecimal digits that stand for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
