"""The user's options for reading a label file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from actdet.errors import UsageError
from actdet.timeline import POINT_WIDTH_S


def check_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise UsageError(f"--label-rate {rate}: give a number above 0.")


@dataclass(frozen=True)
class ReadOptions:
    rate: float | None = None  # frames a second, of labels that count frames
    point_width: float = POINT_WIDTH_S
    tiers: Sequence[str] = ()
    rate_is_for_output: bool = False
    group: str | None = None  # the column of a sheet that fills `VideoTimeline.groups`

    def __post_init__(self) -> None:
        check_rate(self.rate)
        if not 0 <= self.point_width < math.inf:
            raise UsageError(f"--point-width {self.point_width}: give seconds, 0 or more.")
