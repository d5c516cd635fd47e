"""Labelled footage: the coded stretches of videos, and how they become examples."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from actdet.arrays import Floats
from actdet.detectors.detector import as_proposals, in_steps
from actdet.detectors.network import Example
from actdet.features.file import Origin
from actdet.scoring.scope import within
from actdet.text import counted
from actdet.timeline import Segment, Span, VideoTimeline, without

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of one video. Times are the video's."""

    video: str
    streams: dict[str, Floats]
    edges: Floats
    segments: list[Segment]
    proposals: list[Segment] | None = None
    mirrored: dict[str, Floats] | None = None

    @property
    def steps(self) -> int:
        return len(self.edges) - 1

    @property
    def span(self) -> Span:
        return self.edges[0], self.edges[-1]

    def part(self, first: int, stop: int) -> "Stretch":
        spans = [(self.edges[first], self.edges[stop])]
        return Stretch(
            self.video,
            {name: rows[first:stop] for name, rows in self.streams.items()},
            self.edges[first : stop + 1],
            within(self.segments, spans),
            self.proposals and within(self.proposals, spans),
            self.mirrored and {name: rows[first:stop] for name, rows in self.mirrored.items()},
        )

    def example(self, labels: Sequence[str], stream: str) -> Example:
        spans = in_steps(self.segments, self.edges)
        # An action shorter than a step takes the whole step that holds its middle.
        short = np.diff(spans)[:, 0] < 1
        spans[short] = np.floor(spans[short].mean(axis=1, keepdims=True)).clip(max=self.steps - 1)
        spans[short, 1] += 1
        return Example(
            torch.from_numpy(self.streams[stream]),
            spans,
            np.array([labels.index(segment.label) for segment in self.segments], int),
            as_proposals(self.proposals, self.edges),
            torch.from_numpy(self.mirrored[stream]) if self.mirrored else None,
        )


def labels_in(stretches: Iterable[Stretch]) -> list[str]:
    return sorted({segment.label for stretch in stretches for segment in stretch.segments})


def coded_steps(whole: Stretch, source: Origin, labels: VideoTimeline) -> list[tuple[int, int]]:
    """The first and the stop of each run of steps that was coded and could be read."""
    edges = whole.edges
    usable = without(labels.observed, source.lost)
    bounds = np.searchsorted((edges[:-1] + edges[1:]) / 2, np.reshape(usable, (-1, 2)))
    runs = [(first, stop) for first, stop in bounds.tolist() if first < stop]
    spans = [(edges[first], edges[stop]) for first, stop in runs]
    if outside := sum(not within([segment], spans) for segment in whole.segments):
        log.warning(
            "%s: left out %s after its end, or outside its coded and readable spans.",
            *(whole.video, counted(outside, "labelled segment")),
        )
    return runs
