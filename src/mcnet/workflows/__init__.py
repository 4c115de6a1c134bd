"""The public verbs, one file each."""

import os
from collections.abc import Sequence
from pathlib import Path

from mcnet.storage.files import AnyPath

CaseList = AnyPath | Sequence[str]
"""Case names, or a file with one on each line."""
Folders = AnyPath | Sequence[AnyPath]


def as_paths(folders: Folders) -> list[Path]:
    """One folder or several, as a list."""
    if isinstance(folders, str | os.PathLike):
        return [Path(folders)]
    return [Path(folder) for folder in folders]
