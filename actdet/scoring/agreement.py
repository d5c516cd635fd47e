"""Agreement between two codings of the same videos: over time, and in their totals.

An observation is one video, or one subject in one video.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from actdet.subjects import subjects_of
from actdet.support.arrays import Floats
from actdet.timeline import Segment, Span, VideoTimeline, bouts_of, meeting, without

MIN_OBSERVATIONS = 3  # for an ICC and for limits of agreement
LIMITS_SD = 1.96  # Bland and Altman's limits hold 95% of normally distributed differences
ROUNDING = 1e-10  # a relative difference that can come from adding floats


@dataclass(frozen=True)
class TotalsAgreement:
    """How well a total agrees across observations. Differences are `found` minus `true`."""

    found: float  # the mean per observation
    true: float
    mean_difference: float
    limits_of_agreement: tuple[float, float] | None
    icc: float | None


@dataclass(frozen=True)
class LabelAgreement:
    kappa: float | None
    observations: int
    count: TotalsAgreement  # of bouts
    total_s: TotalsAgreement


@dataclass(frozen=True)
class Agreement:
    between_coders: bool  # neither side has scores
    videos: int
    observed_s: float  # of video, however many subjects it shows
    by_subject: bool
    threshold: float | None  # the score at which the predictions were cut, if it is known
    mean_kappa: float | None
    per_class: dict[str, LabelAgreement]


class Comparison(NamedTuple):
    """Two codings of one video, and the time in which they are compared."""

    found: VideoTimeline
    true: VideoTimeline
    observed: list[Span]  # in order, apart from each other, and finite


def observed_by_both(found: VideoTimeline, true: VideoTimeline) -> list[Span]:
    """The spans that both sides coded and could read. An end of infinity is the video's."""
    return without(true.observed, without([(0, math.inf)], found.observed))


def compared_time(found: VideoTimeline, true: VideoTimeline, duration: float) -> list[Span]:
    holes = *found.ambiguous, *true.ambiguous, (duration, math.inf)
    return without(observed_by_both(found, true), holes)


def labels_by_subject(videos: Sequence[Comparison], labels: Collection[str]) -> set[str] | None:
    """The labels whose segments all have a subject, or None if one side names no subjects."""
    sides = [video.found for video in videos], [video.true for video in videos]
    if not all(subjects_of(*side) for side in sides):
        return None
    segments = (s for side in sides for video in side for s in video.segments)
    return set(labels) - {s.label for s in segments if not s.subject}


def score_agreement(
    videos: Sequence[Comparison],
    labels: Collection[str],
    by_subject: Collection[str],
    point_width: float,
) -> dict[str, LabelAgreement]:
    """Each label's agreement: for each subject if it is in `by_subject`, or else for each video."""
    rows: dict[str, list[tuple[float, ...]]] = {label: [] for label in sorted(labels)}
    seconds = {True: 0.0, False: 0.0}  # observed, with and without each subject's time apart
    counts = {True: 0, False: 0}
    for video in videos:
        subjects = len(subjects_of(video.found, video.true)) or 1
        for is_split, times in ((True, subjects), (False, 1)):
            seconds[is_split] += times * length(video.observed)
            counts[is_split] += times
        lanes: dict[tuple[str, str | None], tuple[list[Segment], ...]]
        lanes = defaultdict(lambda: ([], []))
        for side, coding in enumerate((video.found, video.true)):
            for s in coding.segments:
                if s.label in rows:
                    lanes[s.label, s.subject if s.label in by_subject else None][side].append(s)
        gaps = without([(-math.inf, math.inf)], video.observed)
        for (label, _), segments in lanes.items():
            rows[label].append(_totals(segments, video.observed, gaps, point_width))

    results = {}
    for label, totals in rows.items():
        is_split = label in by_subject
        table = np.zeros((counts[is_split], 7))  # zeros remain where neither side has the label
        table[: len(totals)] = np.reshape(totals, (-1, 7))
        found, true, both = table[:, 4:].sum(axis=0).tolist()
        results[label] = LabelAgreement(
            cohen_kappa(found, true, both, seconds[is_split]),
            len(table),
            count=totals_agreement(table[:, 0:2]),
            total_s=totals_agreement(table[:, 2:4]),
        )
    return results


def mean_kappa(labels: Iterable[LabelAgreement]) -> float | None:
    kappas = [label.kappa for label in labels if label.kappa is not None]
    return fmean(kappas) if kappas else None


def cohen_kappa(found: float, true: float, both: float, total: float) -> float | None:
    """Cohen's kappa, from the time that each side marks, that both mark, and that was observed.

    It is 1 − (1 − p_o) / (1 − p_e), and undefined if both sides mark all of the time, or none.
    """
    by_chance = (found * (total - true) + true * (total - found)) / total
    if by_chance <= ROUNDING * total:
        return None
    return 1 - max(found + true - 2 * both, 0) / by_chance


def totals_agreement(totals: Floats) -> TotalsAgreement:
    """`totals` has a row per observation, and the columns found and true."""
    found, true = totals.mean(axis=0).tolist()
    difference = found - true
    if len(totals) < MIN_OBSERVATIONS:
        return TotalsAgreement(found, true, difference, None, None)
    margin = LIMITS_SD * float(np.diff(totals).std(ddof=1))
    limits = difference - margin, difference + margin
    return TotalsAgreement(found, true, difference, limits, intraclass_correlation(totals))


def intraclass_correlation(ratings: Floats) -> float | None:
    """Shrout and Fleiss's ICC(2,1), of n targets × k raters. It is undefined if all are equal."""
    if np.ptp(ratings) <= ROUNDING * ratings.max():
        return None
    n, k = ratings.shape
    targets, raters = ratings.mean(axis=1), ratings.mean(axis=0)
    residuals = ratings - targets[:, None] - raters + ratings.mean()
    ms_targets, ms_raters = k * targets.var(ddof=1), n * raters.var(ddof=1)
    ms_error = (residuals**2).sum() / ((n - 1) * (k - 1))
    spread = ms_targets + (k - 1) * ms_error + k * (ms_raters - ms_error) / n
    return float((ms_targets - ms_error) / spread)


def length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def _totals(
    sides: Sequence[list[Segment]], observed: list[Span], gaps: list[Span], point_width: float
) -> tuple[float, ...]:
    """Each side's number of bouts, and each side's seconds.

    Then, for kappa, the time that each side marks and that both mark. An instant marks its window.
    """
    counts, seconds, spans = [0, 0], [0.0, 0.0], [list[Span](), list[Span]()]
    for side, segments in enumerate(sides):
        if segments:
            # A bout that an unobserved span interrupts is still one bout.
            bouts = [bout for bout in bouts_of(segments) if meeting(observed, *bout)]
            counts[side], seconds[side] = len(bouts), length(without(bouts, gaps))
            seen = (s.widened(point_width) for s in segments if meeting(observed, s.start, s.end))
            spans[side] = without(bouts_of(seen), gaps)
    found, true = spans
    both = length(found) - length(without(found, true)) if found and true else 0
    return *counts, *seconds, length(found), length(true), both
