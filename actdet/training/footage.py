"""Labelled footage: the coded stretches of videos, and which of them are kept aside."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from actdet.arrays import Floats
from actdet.detectors.network import Example
from actdet.errors import ActdetError, InputError
from actdet.features.file import Features
from actdet.scoring.scope import within
from actdet.text import counted
from actdet.timeline import Segment, VideoTimeline, spans_of, without

log = logging.getLogger(__name__)

ASIDE_SHARE, MIN_ASIDE_SHARE = 0.2, 0.08
MIN_VIDEOS_TO_SPLIT = 4  # of fewer, a part of each is kept aside
SPLITS_TRIED = 200


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of one video, all coded. Times are the video's."""

    video: str
    rgb: Floats
    edges: Floats
    segments: list[Segment]

    def part(self, first: int, stop: int) -> "Stretch":
        edges = self.edges[first : stop + 1]
        segments = within(self.segments, [(edges[0], edges[-1])])
        return Stretch(self.video, self.rgb[first:stop], edges, segments)

    def example(self, labels: Sequence[str]) -> Example:
        steps = len(self.rgb)
        spans = np.interp(spans_of(self.segments), self.edges, np.arange(steps + 1))
        # An action shorter than a step takes the whole step that holds its middle.
        short = np.diff(spans)[:, 0] < 1
        spans[short] = np.floor(spans[short].mean(axis=1, keepdims=True)).clip(max=steps - 1)
        spans[short, 1] += 1
        classes = np.array([labels.index(segment.label) for segment in self.segments], int)
        return Example(torch.from_numpy(self.rgb), spans, classes)


def coded_stretches(video: str, features: Features, labels: VideoTimeline) -> list[Stretch]:
    source, edges = features.header.source, features.edges
    late = [s for s in labels.segments if s.start >= source.duration]
    if not source.lost and 2 * len(late) > len(labels.segments):
        raise InputError(
            f"{video}: lasts {source.duration:.1f} s, but most of its labels start later, up to "
            f"{max(s.start for s in late):g}. Give times in seconds, not frames or milliseconds."
        )
    coded = without([(0, source.duration)] if labels.coded is None else labels.coded, source.lost)
    whole = Stretch(video, features.rgb, edges, labels.segments)
    bounds = np.searchsorted((edges[:-1] + edges[1:]) / 2, np.reshape(coded, (-1, 2)))
    stretches = [whole.part(first, stop) for first, stop in bounds if first < stop]
    spans = [(stretch.edges[0], stretch.edges[-1]) for stretch in stretches]
    if outside := sum(not within([segment], spans) for segment in labels.segments):
        log.warning(
            "%s: left out %s after its end, or outside its coded and readable spans.",
            *(video, counted(outside, "labelled segment")),
        )
    return stretches


def split(
    stretches: Sequence[Stretch], rng: np.random.Generator
) -> tuple[list[Stretch], list[Stretch]]:
    """Footage to train on, and about a fifth to keep aside. Every label stays in training.

    Where no such split exists, nothing is kept aside.
    """
    totals = _label_counts(stretches)
    if not totals:
        raise ActdetError("The labels have no segment in the videos that were given.")
    groups: list[list[Stretch]] = [
        [stretch for stretch in stretches if stretch.video == video]
        for video in dict.fromkeys(stretch.video for stretch in stretches)
    ]
    by_video = _best_split(groups, totals, rng) if len(groups) >= MIN_VIDEOS_TO_SPLIT else None
    # A video or two with hardly a segment would pick the epoch and the threshold by chance.
    if by_video and _label_counts(by_video[1]).total() >= MIN_ASIDE_SHARE * totals.total():
        return by_video
    return _split_in_time(stretches) or by_video or (list(stretches), [])


def _best_split(
    groups: list[list[Stretch]], totals: Counter[str], rng: np.random.Generator
) -> tuple[list[Stretch], list[Stretch]] | None:
    """Of many random splits by video, the one nearest to keeping a fifth of each label aside."""
    counts = np.array([[found[label] for label in totals] for found in map(_label_counts, groups)])
    size = max(round(ASIDE_SHARE * len(groups)), 1)
    best, least_misfit = None, np.inf
    for _ in range(SPLITS_TRIED):
        chosen = rng.choice(len(groups), size, replace=False)
        shares = counts[chosen].sum(axis=0) / counts.sum(axis=0)
        misfit = np.square(shares - ASIDE_SHARE).sum()
        if 0 < shares.max() < 1 and misfit < least_misfit:
            best, least_misfit = set(chosen), misfit
    if best is None:
        return None
    return (
        [stretch for index, group in enumerate(groups) if index not in best for stretch in group],
        [stretch for index, group in enumerate(groups) if index in best for stretch in group],
    )


def _split_in_time(stretches: Sequence[Stretch]) -> tuple[list[Stretch], list[Stretch]] | None:
    """Keeps the end of each stretch aside, unless it holds a label's only examples."""
    training, aside = list(stretches), []
    for index, stretch in enumerate(stretches):
        steps = len(stretch.rgb)
        cut = round((1 - ASIDE_SHARE) * steps)
        if cut == steps:
            continue
        shortened = [*training[:index], stretch.part(0, cut), *training[index + 1 :]]
        if _label_counts(shortened).keys() == _label_counts(training).keys():
            training = shortened
            aside.append(stretch.part(cut, steps))
    return (training, aside) if _label_counts(aside) else None


def _label_counts(stretches: Sequence[Stretch]) -> Counter[str]:
    return Counter(segment.label for stretch in stretches for segment in stretch.segments)
