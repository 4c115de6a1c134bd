"""Stored files carry a format number, and are upgraded to today's form as they are read."""

from pathlib import Path
from typing import Any, Literal

from mcnet.errors import Refusal, reading
from mcnet.storage.files import read_json, write_json
from mcnet.storage.upgrades import UPGRADES

FORMAT = 3
Kind = Literal["model", "run", "checkpoint", "record", "prediction", "case", "comparison"]


def require_known_format(content: dict[str, Any], source: Path) -> int:
    """The format's number. Files without one are of format 2 or earlier."""
    number: int = content.get("format", 2)
    if number > FORMAT:
        raise Refusal(f"{source}: has format {number}, newer than {FORMAT}. Upgrade mcnet.")
    return number


def upgraded(kind: Kind, content: dict[str, Any], source: Path) -> dict[str, Any]:
    """A stored file's content in today's form, without its format number. `content` is changed on the way."""
    with reading(source, f"mcnet's {kind} file"):
        number = require_known_format(content, source)
        content.pop("format", None)
        for newer in range(number + 1, FORMAT + 1):
            if step := UPGRADES.get((kind, newer)):
                step(content)
    return content


def read_stored(kind: Kind, path: Path) -> dict[str, Any]:
    """A JSON file's content, in today's form."""
    return upgraded(kind, read_json(path), path)


def write_stored(path: Path, content: dict[str, Any], indent: int | None = 1) -> None:
    """Write JSON with today's format number."""
    write_json(path, {"format": FORMAT, **content}, indent)
