"""Progress on standard error: a bar in a terminal, a few plain lines in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_LINE_SECONDS = 30


def say(text: str) -> None:
    """Print a line, above any progress bar."""
    Console(stderr=True).print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def duration(seconds: float) -> str:
    """In a unit that suits it."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share done and a detail."""
    console = Console(stderr=True)
    texts = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")]
    live = shown and console.is_terminal
    bar = Progress(texts[0], BarColumn(16), TaskProgressColumn(), texts[1], console=console, disable=not live)
    task = bar.add_task(title, total=1, status="")
    start: tuple[float, float] | None = None
    next_line = time.monotonic() + 5

    def update(done: float, detail: str) -> None:
        nonlocal start, next_line
        now = time.monotonic()
        # The rate is taken from the first update on, which leaves out compilation and what was resumed.
        start = start or (now, done)
        left = f"{duration((now - start[0]) / (done - start[1]) * (1 - done))} left" if start[1] < done < 1 else ""
        status = "  ".join(filter(None, (left, detail)))
        bar.update(task, completed=done, status=status)
        if shown and not live and now >= next_line:
            say(f"{title}: {done:.0%}  {status}")
            next_line = now + _LINE_SECONDS

    if live:
        bar.start()
    try:
        yield update
    finally:
        if live:
            bar.stop()


def tracked[T](items: Sequence[T], title: str, shown: bool = True) -> Iterator[T]:
    """The items, with progress shown as they are taken."""
    with progress(title, shown) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / len(items), "")
