"""What is noted while a label file is read: remarks for the user, and which options it used."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actdet.errors import InputError, UsageError
from actdet.formats.read_options import ReadOptions
from actdet.support.text import counted, listed
from actdet.timeline import Span

log = logging.getLogger(__name__)


class NotLabelsError(InputError):
    """The file is not damaged, but holds no labels. In a folder it is skipped."""


class Remarks:
    """Counts what was merged, assumed or left out, and logs one line for each kind."""

    def __init__(self) -> None:
        self._cases: dict[tuple[str, str, int | None], list[str]] = defaultdict(list)

    def add(self, sentence: str, noun: str, where: str, most: int | None = 3) -> None:
        """`{}` in the sentence becomes the count of `noun`, and `most` places are named."""
        self._cases[sentence, noun, most].append(where)

    def include(self, other: "Remarks", file: str) -> None:
        for kind, places in other._cases.items():
            self._cases[kind] += [f"{file}: {where}" for where in places]

    def log(self, source: Path | str) -> None:
        for (sentence, noun, most), places in self._cases.items():
            named = listed(dict.fromkeys(places), most or len(places), sort=False)
            log.warning("%s: %s: %s.", source, sentence.format(counted(len(places), noun)), named)


@dataclass
class Reading:
    """Gives a reader the user's options for one file or folder, and takes its notes."""

    path: Path
    options: ReadOptions
    remarks: Remarks = field(default_factory=Remarks)
    options_used: set[str] = field(default_factory=set)
    keeps_repeats: bool = False  # as a benchmark does

    def stated_rate(self) -> float | None:
        self.options_used.add("rate")
        return self.options.rate

    def frames_a_second(self, hint: str = "") -> float:
        if (rate := self.stated_rate()) is None:
            raise UsageError(
                f"{self.path}: counts frames. State the frames a second with --label-rate.{hint}"
            )
        return rate

    def chosen_tiers(self, present: Sequence[str]) -> Sequence[str]:
        self.options_used.add("tiers")
        if unknown := set(self.options.tiers) - set(present):
            raise UsageError(f"--tier {listed(unknown)}: {self.path} has {listed(present, 30)}.")
        return self.options.tiers or present

    def refuse_unused_options(self) -> None:
        if (
            self.options.rate
            and not self.options.rate_is_for_output
            and "rate" not in self.options_used
        ):
            raise UsageError(f"--label-rate: {self.path} counts seconds, and not frames.")
        if self.options.tiers and "tiers" not in self.options_used:
            raise UsageError(f"--tier: {self.path} is no ELAN file.")

    def span_of_point(self, point: float, label: str) -> Span | None:
        """The span of an event without duration, unless those are left out."""
        if not self.options.point_width:
            self.remarks.add("left out {}, as --point-width is 0", "point event", label)
            return None
        return point, point
