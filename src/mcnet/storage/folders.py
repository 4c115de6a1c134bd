"""Output folders: never someone else's, and never two writers at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from mcnet.errors import Refusal, listing
from mcnet.storage import unmarked
from mcnet.storage.files import TEMPORARY, visible
from mcnet.storage.ledger import OWN, Ledger, open_ledgers

Command = Literal["train", "predict", "compare"]
_MARK, _LOCK = f"{OWN}/command", f"{OWN}/writer.lock"


def owner(folder: Path) -> str | None:
    """The command that provably made a folder."""
    if (folder / _MARK).is_file():
        return (folder / _MARK).read_text(errors="replace")
    return unmarked.owner(folder)


def require_empty(folder: Path, remedy: str = "Choose a new or empty folder.") -> None:
    """Refuse a file, or a folder that holds anything but hidden files."""
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder}: is a file. Give a folder.")
    if entries := visible(folder):
        held = listing((entry.name for entry in entries), 3)
        raise Refusal(f"{folder}: already holds {held}, which will not be overwritten. {remedy}")


def require_usable(folder: Path, command: Command, resume: bool) -> None:
    """Refuse a folder unless it is empty, or is the same command's and may be continued."""
    if owner(folder) != command:
        require_empty(folder)
    elif not resume:
        require_empty(folder, "Give --resume to continue the work there, or choose a new folder.")


@contextmanager
def claimed(folder: Path, command: Command, resume: bool, rank: int = 0) -> Iterator[None]:
    """Write into a folder. Inside the block, only files that mcnet wrote there can be replaced or removed.

    Args:
        folder: The output folder, which is made if need be.
        command: Who claims it.
        resume: Whether that command's earlier work may be there.
        rank: Of several processes, the first marks the folder and holds its lock.
    """
    ledger = Ledger(folder, rank)
    lock = FileLock(folder / _LOCK, timeout=0)
    open_ledgers.append(ledger)
    try:
        if rank == 0:
            _take(folder, command, resume, ledger, lock)
        yield
    finally:
        open_ledgers.remove(ledger)
        lock.release()


def _take(folder: Path, command: Command, resume: bool, ledger: Ledger, lock: Any) -> None:
    require_usable(folder, command, resume)
    try:
        (folder / OWN).mkdir(parents=True, exist_ok=True)
        lock.acquire()
        if not (folder / _MARK).exists():
            for path in unmarked.files(folder, command):
                ledger.add(path, path)
        if not (folder / _MARK).exists() or owner(folder) != command:
            mark = folder / OWN / f"{TEMPORARY}command"
            mark.write_text(command)
            mark.replace(folder / _MARK)
        for leftover in folder.rglob(f"{TEMPORARY}*"):
            leftover.unlink()
    except Timeout:
        # Without flock, as on some cluster file systems, the lock is a file that outlives a killed process.
        raise Refusal(
            f"{folder}: another mcnet process is writing here. Wait for it, or stop it. If none is running on any "
            f"machine, delete {folder / _LOCK}."
        ) from None
    except OSError as error:
        raise Refusal(f"{folder}: cannot be written ({error.strerror}). Choose another place.") from None


def require_same(folder: Path, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse to continue work that was begun with other data or settings.

    Both mappings hold JSON values. Only names in both are compared, so that a new one breaks no stored work.
    """
    changes = []
    for name, value in now.items():
        if name not in then or then[name] == value:
            continue
        is_fingerprint = name.startswith(("case ", "the "))
        changes.append(f"{name} changed" if is_fingerprint else f"{name} was {then[name]} and is {value}")
    if changes:
        raise Refusal(
            f"{folder}: cannot be continued, because {listing(changes, 5)}. Restore that, or use a new folder."
        )
