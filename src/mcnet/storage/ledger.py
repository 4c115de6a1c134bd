"""The list of files that mcnet wrote into an output folder. Nothing else there is ever replaced or removed."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from mcnet.errors import Refusal

OWN = ".mcnet"
"""The hidden sub-folder that marks an output folder, and holds its ledger and its lock."""
RESUME = "resume"
"""Files under a sub-folder of this name are ours by their path alone, so that a damaged checkpoint can be replaced."""


class Ledger:
    """Each file's path with a digest of every content that we gave it, so that a user's edit is recognised too."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.folder = folder.absolute()
        self._file = self.folder / OWN / f"written-{rank}.jsonl"
        self._digests: dict[str, set[str]] = defaultdict(set)

    def add(self, target: Path, content: Path) -> None:
        """Write down that `target` is about to get the bytes of the file `content`."""
        name, digest = self._entry(target, content)
        if digest in self._digests[name]:
            return
        with self._file.open("a") as file:
            # The line break comes first, to end a line that a full disk cut short.
            file.write("\n" + json.dumps([name, digest]))
            file.flush()
            os.fsync(file.fileno())
        self._digests[name].add(digest)

    def owns(self, path: Path) -> bool:
        """Whether a file is still as we wrote it."""
        if path.is_symlink() or not path.is_file():
            return False
        name, digest = self._entry(path, path)
        if digest not in self._digests[name]:
            self._load()
        return digest in self._digests[name]

    def require_replaceable(self, target: Path) -> None:
        """Refuse to write over anything that is not ours."""
        if os.path.lexists(target) and not self.owns(target):
            raise Refusal(
                f"{target}: was edited, or is not mcnet's, and will not be overwritten. Move it away and resume."
            )

    def _entry(self, target: Path, content: Path) -> tuple[str, str]:
        relative = target.absolute().relative_to(self.folder)
        if RESUME in relative.parts[:-1]:
            return relative.as_posix(), ""
        with content.open("rb") as file:
            return relative.as_posix(), hashlib.file_digest(file, "sha256").hexdigest()[:32]

    def _load(self) -> None:
        """Earlier sittings' and other ranks' entries."""
        for path in self._file.parent.glob("written-*.jsonl"):
            for line in path.read_text(errors="replace").splitlines():
                with suppress(ValueError, TypeError):
                    name, digest = json.loads(line)
                    self._digests[name].add(digest)


open_ledgers: list[Ledger] = []


def ledger_for(path: Path) -> Ledger | None:
    """That of the claimed output folder in which `path` lies, if there is one."""
    for ledger in reversed(open_ledgers):
        if path.absolute().is_relative_to(ledger.folder):
            return ledger
    return None
