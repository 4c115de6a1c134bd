"""Output folders: never someone else's, and never two writers at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from mcnet.errors import Refusal, listing, unknown
from mcnet.files import visible

T = TypeVar("T")
PREDICTION = "prediction.json"


def require_empty(folder: Path, remedy: str = "Choose a new or empty folder.") -> None:
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder}: is a file. Give a folder.")
    if entries := visible(folder):
        held = listing((entry.name for entry in entries), 3)
        raise Refusal(f"{folder}: already holds {held}, which will not be overwritten. {remedy}")


@contextmanager
def locked(folder: Path, mine: bool = True) -> Iterator[None]:
    """The operating system frees the lock however the process ends. Of several ranks, only one has `mine` set."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        if mine:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            for draft in folder.rglob(".draft-*"):
                draft.unlink()
    except Timeout:
        raise Refusal(f"{folder}: another mcnet process is writing here. Wait for it, or stop it.") from None
    except OSError as error:
        raise Refusal(f"{folder}: cannot be written ({error.strerror}). Choose another place.") from None
    try:
        yield
    finally:
        lock.release()


def require_same(source: Path, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse to continue work that was begun with other data or settings. Both mappings hold JSON values."""
    changes = [
        f"{name} changed"
        if name.startswith(("case ", "the "))
        else f"{name} was {then.get(name)} and is {now.get(name)}"
        for name in {**then, **now}
        if then.get(name) != now.get(name)
    ]
    if changes:
        raise Refusal(
            f"{source}: cannot be continued, because {listing(changes, 5)}. Restore that, or use a new folder."
        )


def take(kind: type[T], keywords: dict[str, Any], last: bool = False) -> T:
    """Remove from `keywords` those that are fields of the dataclass `kind`, and build it from them.

    For the `last` such dataclass, nothing may be left over.
    """
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    values = {name: keywords.pop(name) for name in names if name in keywords}
    if last and keywords:
        raise unknown("option", next(iter(keywords)), names)
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})
