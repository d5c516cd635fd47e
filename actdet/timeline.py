"""Segments and timelines, for labels and predictions alike.

Times are seconds from the first displayed frame, and intervals are half-open.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from actdet.arrays import Floats

if TYPE_CHECKING:
    import pandas

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Segment:
    label: str
    start: float
    end: float
    score: float | None = None
    start_interval: Span | None = None
    end_interval: Span | None = None


@dataclass(frozen=True)
class StepScores:
    """A dense detector's output: for each label, a score per step."""

    edges: Floats  # step i lasts from edges[i] to edges[i + 1]
    scores: dict[str, Floats]


@dataclass
class VideoTimeline:
    """What is known of one video. Labels fill some of the fields and predictions others."""

    segments: list[Segment] = field(default_factory=list)
    duration: float | None = None
    path: str | None = None
    fingerprint: str | None = None
    lost: list[Span] = field(default_factory=list)  # could not be decoded
    trained_on: bool = False
    steps: StepScores | None = None
    subset: str | None = None
    coded: list[Span] | None = None  # None: all of the video was coded
    ambiguous: list[Span] = field(default_factory=list)


@dataclass
class Timeline:
    videos: dict[str, VideoTimeline] = field(default_factory=dict)
    made_by: dict[str, Any] = field(default_factory=dict)  # empty unless `detect` made it

    @property
    def labels(self) -> set[str]:
        return {segment.label for _, segment in self.rows()}

    @property
    def is_scored(self) -> bool:
        """Whether these are predictions, and not labels."""
        return bool(self.made_by) or any(s.score is not None for _, s in self.rows())

    def rows(self) -> list[tuple[str, Segment]]:
        return [(name, s) for name, video in self.videos.items() for s in video.segments]

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row per segment, with the columns `video`, `label`, `start_s`, `end_s`, `score`."""
        import pandas

        rows = [(name, s.label, s.start, s.end, s.score) for name, s in self.rows()]
        return pandas.DataFrame(rows, columns=["video", "label", "start_s", "end_s", "score"])


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same stretches of time, in order, with those that touch or overlap joined."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((start, end))
    return result


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    """The parts of `spans` that lie outside all `holes`."""
    result = merged(spans)
    for hole_start, hole_end in holes:
        before = [(start, min(end, hole_start)) for start, end in result]
        after = [(max(start, hole_end), end) for start, end in result]
        result = sorted(span for span in before + after if span[0] < span[1])
    return result


def spans_of(segments: Iterable[Segment]) -> Floats:
    return np.array([(s.start, s.end) for s in segments], dtype=np.float64).reshape(-1, 2)


def intersections(a: Floats, b: Floats) -> Floats:
    """The length that each span of `a` (n, 2) shares with each span of `b` (m, 2)."""
    return (np.minimum(a[:, None, 1], b[:, 1]) - np.maximum(a[:, None, 0], b[:, 0])).clip(0)


def tiou(a: Floats, b: Floats) -> Floats:
    """Temporal intersection over union (n, m), which is 0 for two empty spans."""
    shared = intersections(a, b)
    union = (a[:, 1] - a[:, 0])[:, None] + (b[:, 1] - b[:, 0]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
