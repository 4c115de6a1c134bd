"""Writing files so that no reader ever sees half of one."""

import csv
import dataclasses
import io
import json
import os
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcnet.errors import Refusal, reading

AnyPath = str | os.PathLike[str]


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target`, with the same ending, that replaces it when the block succeeds."""
    draft = target.with_name(f".draft-{os.getpid()}-{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise Refusal(
            f"{target}: cannot be written ({error.strerror or error}). Free some space or choose another place; "
            "earlier files are untouched."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()


def write_bytes(target: Path, content: bytes) -> None:
    with replacing(target) as draft:
        draft.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    write_bytes(target, text.encode())


def write_json(target: Path, value: Any, indent: int | None = 1) -> None:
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


def read_text(path: Path) -> str:
    with reading(path, "UTF-8 text"):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def visible(folder: Path) -> list[Path]:
    """A folder's entries by name, without what operating systems and archivers leave behind."""
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def rebuilt(kind: Any, value: Any) -> Any:
    """The inverse of `dataclasses.asdict` followed by JSON: nested dataclasses and tuples come back."""
    if value is None:
        return None
    if isinstance(kind, types.UnionType):
        return rebuilt(typing.get_args(kind)[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: rebuilt(hints[name], item) for name, item in value.items()})
    if typing.get_origin(kind) is tuple:
        return tuple(rebuilt(typing.get_args(kind)[0], item) for item in value)
    return value
