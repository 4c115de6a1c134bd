"""Running a trainer to the end of its budget: the clock, the log, checkpoints and interruptions."""

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from mcnet.errors import Refusal, note
from mcnet.storage.files import significant, write_text
from mcnet.training.checkpoint import Checkpoints
from mcnet.training.trainer import Trainer

SAVE_SECONDS = 15.0
SAVING_COST = 0.02
_LOG_LINES = 200
_STRETCH_SECONDS = 0.5
"""Between looks at the losses. An accelerator idles after each, until the host has cut the next patches."""

Watcher = Callable[[float, str], None]
"""Takes the share done, and the losses as text."""


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can finish its step and save. A second Ctrl-C stops at once."""
    received: list[int] = []

    def collect(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, collect) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Log:
    """Mean losses over each 200th of the run."""

    def __init__(self, path: Path, lines: list[dict[str, float]]) -> None:
        self.path, self.lines = path, lines
        self._recent: list[dict[str, float]] = []

    def add(self, trainer: Trainer, losses: dict[str, float], last: bool) -> None:
        losses = losses | {"ramp": trainer.ramp}
        self._recent.append(losses)
        if last or trainer.progress * _LOG_LINES >= len(self.lines):
            values = {name: [row[name] for row in self._recent if name in row] for name in losses}
            means = {name: significant(sum(found) / len(found)) for name, found in values.items()}
            self.lines.append({"step": trainer.position.step, "seconds": round(trainer.position.seconds, 2), **means})
            self._recent = []

    def write(self) -> None:
        write_text(self.path, "".join(json.dumps(line) + "\n" for line in self.lines))


def fit(trainer: Trainer, checkpoints: Checkpoints, log_path: Path, watch: Watcher) -> None:
    """Train from the last checkpoint, or from the start. An interruption saves, then raises KeyboardInterrupt."""
    with trainer.ranks.together():
        state = checkpoints.load()
    if state:
        trainer.load_state_dict(state["trainer"])
    log = _Log(log_path, state["log"] if state else [])
    ranks, position = trainer.ranks, trainer.position
    began = time.monotonic() - position.seconds
    next_save, done = position.seconds + SAVE_SECONDS, trainer.progress >= 1
    steps = 1
    with _stop_requests() as requests:
        while not done:
            before, seconds_before = trainer.progress, position.seconds
            losses = advance(trainer, steps)
            # All ranks follow the first one's clock, and stop if any is asked to.
            clocks = ranks.gather((time.monotonic() - began, bool(requests), position.seconds >= next_save))
            (position.seconds, _, due), stopping = clocks[0], any(asked for _, asked, _ in clocks)
            steps = stretch_length(ranks.device, (position.seconds - seconds_before) / steps)
            # A timed run ends before a stretch that would overshoot by more than half.
            done = trainer.progress + ((trainer.progress - before) / 2 if trainer.config.budget.minutes else 0) >= 1
            log.add(trainer, losses, done)
            shown = " ".join(f"{name} {value:.3f}" for name, value in losses.items() if name[0] != "_")
            watch(1.0 if done else trainer.progress, shown)
            if due or stopping or done:
                saving = time.monotonic()
                with ranks.together():
                    if ranks.first:
                        if not position.bad_steps:
                            checkpoints.save({"trainer": trainer.state_dict(), "log": log.lines})
                        log.write()
                next_save = position.seconds + max(SAVE_SECONDS, (time.monotonic() - saving) / SAVING_COST)
            if stopping:
                note(f"Stopped and saved at step {position.step}. Continue with --resume.")
                raise KeyboardInterrupt


def stretch_length(device: torch.device, step_seconds: float) -> int:
    """How many steps to take before the next look at the losses. On a CPU a look costs nothing."""
    return 1 if device.type == "cpu" else math.ceil(_STRETCH_SECONDS / step_seconds)


def advance(trainer: Trainer, steps: int = 1) -> dict[str, float]:
    """A stretch of steps, and its mean losses."""
    if trainer.config.budget.steps:
        steps = min(steps, trainer.config.budget.steps - trainer.position.step)
    try:
        for _ in range(steps):
            trainer.step()
        return trainer.settle()
    except torch.OutOfMemoryError:
        raise Refusal(
            "The device ran out of memory. Give a smaller --patch or --width, fewer --labelled-patches and "
            "--unlabelled-patches, or a lower --memory-gb to keep the scans on disk."
        ) from None
