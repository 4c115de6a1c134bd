"""Who is in a cohort, and what a check has found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mcnet.cohort.outlines import Outline, thinned, understood
from mcnet.errors import Refusal, listing
from mcnet.imaging import Grid, ReadOptions, Volume, read_mask, read_volume


@dataclass(frozen=True)
class Case:
    """One scan, with its mask if it has one."""

    name: str
    images: tuple[Path, ...]
    """One file or DICOM folder, or one for each channel."""
    mask: Path | None = None
    patient: str = ""
    held_out: bool = False
    series: str | None = None
    slices: tuple[int, ...] = ()
    """Keep of its mask only one slice across each of these axes."""

    @property
    def role(self) -> str:
        """held out, labelled or unlabelled."""
        if self.held_out:
            return "held out"
        return "labelled" if self.mask else "unlabelled"

    def read(self, channels: int, options: ReadOptions) -> Volume:
        """The scan, which must have `channels` channels."""
        return read_volume(
            self.images,
            spacing=options.spacing,
            orientation=options.orientation,
            series=self.series or options.series,
            channels=channels,
        )

    def read_outline(self, grid: Grid, options: ReadOptions) -> Outline:
        """The mask, on the scan's grid."""
        assert self.mask is not None
        mask = read_mask(self.mask, grid, options)
        outline = understood(self.mask, mask, grid, options)
        if self.slices and outline.known is not None:
            raise Refusal(f"{self.mask}: is not complete ({outline.form}), so it cannot be thinned. Omit --slices.")
        return thinned(mask, self.slices) if self.slices else outline


@dataclass
class Findings:
    """What a check has found so far, so that it can report everything at once."""

    problems: list[str] = field(default_factory=list)
    _noted: dict[str, list[str]] = field(default_factory=dict)

    def note(self, texts: Iterable[str], case: str | None = None) -> None:
        """Add remarks. One that many cases share is shown once."""
        for text in texts:
            self._noted.setdefault(text, []).extend([case] if case else [])

    @property
    def notes(self) -> list[str]:
        """Each remark, after the cases that it is about."""
        return [f"{listing(dict.fromkeys(cases), 3)}: {text}" if cases else text for text, cases in self._noted.items()]

    def refuse_problems(self) -> None:
        """Raise one refusal with all the problems, if there are any."""
        if len(self.problems) == 1:
            raise Refusal(self.problems[0])
        if self.problems:
            raise Refusal("\n- ".join([f"{len(self.problems)} problems:", *self.problems]))
