"""What a user can state about label files that do not say it themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actdet.errors import UsageError
from actdet.timeline import Span

POINT_WIDTH_S = 1.0


@dataclass(frozen=True)
class Reading:
    rate: float | None = None  # frames a second, of labels that count frames
    point_width: float = POINT_WIDTH_S
    tiers: Sequence[str] = ()
    rate_is_for_output: bool = False

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise UsageError(f"--label-rate {self.rate}: give a number above 0.")
        if not 0 <= self.point_width < math.inf:
            raise UsageError(f"--point-width {self.point_width}: give seconds, 0 or more.")
        if isinstance(self.tiers, str):
            object.__setattr__(self, "tiers", [self.tiers])

    def frames_a_second(self, path: Path, hint: str = "") -> float:
        if self.rate is None:
            raise UsageError(
                f"{path}: counts frames. State the frames a second with --label-rate.{hint}"
            )
        return self.rate

    def in_seconds(self, path: Path) -> None:
        if self.rate is not None and not self.rate_is_for_output:
            raise UsageError(f"--label-rate: {path} counts seconds, and not frames.")

    def around(self, point: float) -> Span:
        half = self.point_width / 2
        return round(max(point - half, 0), 6), round(point + half, 6)
