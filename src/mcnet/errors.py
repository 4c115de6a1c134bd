"""How the product says no, and how it says what it assumed."""

import logging
import math
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

note = logging.getLogger("mcnet").warning


class Refusal(Exception):
    """Input or settings that cannot be used. The message names the file or setting, the cause and the remedy."""


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into a refusal that names the file."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1][:200]
        raise Refusal(f"{path}: cannot be read as {kind} ({cause}). Copy or export the file again.") from error


@contextmanager
def recording_failure(failures: dict[str, str], name: str) -> Iterator[None]:
    """Whatever goes wrong in the block costs that part of the work alone, and is noted in `failures` under `name`."""
    try:
        yield
    except Refusal as refusal:
        failures[name] = str(refusal)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        failures[name] = f"{type(error).__name__} in {place.filename}, line {place.lineno}: {error}"


def unknown(kind: str, name: str, known: Iterable[str]) -> Refusal:
    """The refusal of a name that is not among `known`, with the nearest spelling."""
    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {listing(choices, 20)}."
    return Refusal(f"Unknown {kind} {name!r}. {hint}")


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items as text, and how many more there are."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def dimensions(sizes: Iterable[float]) -> str:
    """Sizes as text, such as 40x48x24."""
    return "x".join(str(size) if isinstance(size, int) else f"{size:.4g}" for size in sizes)


def amount(value: float) -> str:
    """A volume as text, with at least three digits however small it is."""
    if value >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(value))}f}"
