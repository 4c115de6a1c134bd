"""The resume state: two generations, each a checksum followed by tensors and plain values."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from mcnet.errors import Refusal, listing, note, reading
from mcnet.storage.files import move, replacing
from mcnet.storage.formats import FORMAT, upgraded


class Checkpoints:
    """The latest and the previous checkpoint in a folder."""

    def __init__(self, folder: Path) -> None:
        self._latest, self._previous = folder / "latest.ckpt", folder / "previous.ckpt"
        self._latest_is_valid = True

    def save(self, state: dict[str, Any]) -> None:
        """Write tensors and plain values. The latest so far becomes the previous one, unless it is damaged."""
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, **state}, buffer)
        with replacing(self._latest) as partial:
            with partial.open("wb") as file:
                file.write(hashlib.sha256(buffer.getbuffer()).digest())
                file.write(buffer.getbuffer())
            if self._latest.exists() and self._latest_is_valid:
                move(self._latest, self._previous)
        self._latest_is_valid = True

    def load(self) -> dict[str, Any] | None:
        """The newest state that is whole, in today's form; None if there is none yet."""
        damaged = []
        for path in (path for path in (self._latest, self._previous) if path.exists()):
            with reading(path, "a checkpoint"):
                content = path.read_bytes()
            if hashlib.sha256(content[32:]).digest() != content[:32]:
                damaged.append(path)
                continue
            if damaged:
                self._latest_is_valid = False
                note(f"{damaged[0]} is damaged; resuming from the previous checkpoint.")
            with reading(path, "a checkpoint of tensors and plain values"):
                state: dict[str, Any] = torch.load(io.BytesIO(content[32:]), "cpu", weights_only=True)
            return upgraded("checkpoint", state, path)
        if damaged:
            raise Refusal(f"{listing(damaged)}: damaged, with no other checkpoint. Restore it, or start again.")
        return None
