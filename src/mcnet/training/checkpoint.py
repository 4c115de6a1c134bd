"""The resume state: two generations, each a checksum followed by tensors and plain values."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from mcnet.errors import Refusal, listing, note, reading
from mcnet.files import replacing

FORMAT = 2


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._latest, self._previous = folder / "latest.ckpt", folder / "previous.ckpt"
        self._latest_is_sound = True

    def save(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, **state}, buffer)
        with replacing(self._latest) as draft:
            with draft.open("wb") as file:
                file.write(hashlib.sha256(buffer.getbuffer()).digest())
                file.write(buffer.getbuffer())
            if self._latest.exists() and self._latest_is_sound:
                self._latest.replace(self._previous)
        self._latest_is_sound = True

    def load(self) -> dict[str, Any] | None:
        damaged = []
        for path in (path for path in (self._latest, self._previous) if path.exists()):
            with reading(path, "a checkpoint"):
                content = path.read_bytes()
            if hashlib.sha256(content[32:]).digest() != content[:32]:
                damaged.append(path)
                continue
            if damaged:
                self._latest_is_sound = False
                note(f"{damaged[0]} is damaged; resuming from the previous checkpoint.")
            with reading(path, "a checkpoint of tensors and plain values"):
                state: dict[str, Any] = torch.load(io.BytesIO(content[32:]), "cpu", weights_only=True)
            if state["format"] > FORMAT:
                raise Refusal(f"{path}: has format {state['format']}, newer than {FORMAT}. Upgrade mcnet.")
            return state
        if damaged:
            raise Refusal(f"{listing(damaged)}: damaged, with no other checkpoint. Restore it, or start again.")
        return None
